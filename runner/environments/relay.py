"""Runs inside a sandbox, and carries its connections to $JUDGE_URL and the gateway out.

    relay.py PORT SOCKET start        prints "direct" where the port is the host's own
    relay.py PORT SOCKET poll         waits a while, and prints what clients have sent
    relay.py PORT SOCKET push FRAME   hands a client what the host has answered

Each starts the relay if it is not running. Where the Unix socket SOCKET answers, connections go
there, and no frame is ever due. A frame is a connection's number, a colon and base64; an empty one
closes. The script needs only the standard library, of Python 3.6 or later.
"""

import base64
import contextlib
import itertools
import os
import queue
import socket
import sys
import threading

_PIECE_BYTES = 2**16
_FRAMES_PER_POLL = 64
_POLL_SEC = 20


def _connected(family: int, address: "str | tuple[str, int]") -> "socket.socket | None":
    connection = socket.socket(family)
    if connection.connect_ex(address) == 0:
        return connection
    connection.close()
    return None


def _pump(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        for piece in iter(lambda: source.recv(_PIECE_BYTES), b""):
            target.sendall(piece)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


class _Relay:
    def __init__(self, port: int, host_socket: str, control: str) -> None:
        self._host_socket = host_socket
        self._clients = {}  # type: dict[int, socket.socket]
        self._frames = queue.Queue(_FRAMES_PER_POLL)  # type: queue.Queue[bytes]
        self._listener, self._control = socket.socket(), socket.socket(socket.AF_UNIX)
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        for listener, address in ((self._listener, ("127.0.0.1", port)), (self._control, control)):
            listener.bind(address)
            listener.listen(128)

    def serve(self) -> None:
        threading.Thread(target=self._serve_control, daemon=True).start()
        for number in itertools.count(os.getpid() * 10**9):  # none is used again by a successor
            client = self._listener.accept()[0]
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._carry, args=(number, client), daemon=True).start()

    def _carry(self, number: int, client: socket.socket) -> None:
        host = _connected(socket.AF_UNIX, self._host_socket)
        if host:
            with client, host:
                threading.Thread(target=_pump, args=(client, host), daemon=True).start()
                _pump(host, client)
            return
        self._clients[number] = client
        with contextlib.suppress(OSError):
            for piece in iter(lambda: client.recv(_PIECE_BYTES), b""):
                self._frames.put(b"%d:%s\n" % (number, base64.b64encode(piece)))
        self._frames.put(b"%d:\n" % number)

    def _serve_control(self) -> None:
        while True:
            caller = self._control.accept()[0]
            threading.Thread(target=self._handle, args=(caller,), daemon=True).start()

    def _handle(self, caller: socket.socket) -> None:
        with caller, caller.makefile("rb") as lines, contextlib.suppress(OSError, queue.Empty):
            action, _, frame = lines.readline().strip().partition(b" ")
            if action == b"poll":
                for count in range(_FRAMES_PER_POLL):
                    caller.sendall(self._frames.get(timeout=0.005 if count else _POLL_SEC))
            elif action == b"push":
                number, _, data = frame.partition(b":")
                if data:
                    self._clients[int(number)].sendall(base64.b64decode(data))
                else:
                    with self._clients.pop(int(number)) as client:
                        client.shutdown(socket.SHUT_RDWR)


def _start(port: int, host_socket: str, control: str) -> None:
    relay = _Relay(port, host_socket, control)
    if os.fork() == 0:
        os.setsid()
        for descriptor in (0, 1, 2):
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        relay.serve()


def main(port: str, host_socket: str, *action: str) -> None:
    control = "\0scoreledger-relay-" + port
    relay = _connected(socket.AF_UNIX, control)
    if relay is None:
        if _connected(socket.AF_INET, ("127.0.0.1", int(port))):
            print("direct")
            return
        _start(int(port), host_socket, control)
        relay = _connected(socket.AF_UNIX, control)
    assert relay is not None
    relay.sendall(" ".join(action).encode() + b"\n")
    with relay.makefile("rb") as answer:
        sys.stdout.buffer.write(answer.read())


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Starts and stops process trees, through a fork server that lasts as long as this process."""

import asyncio
import errno
import marshal
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Protocol

_KILLED = 128 + 9
_SERVER = Path(__file__).with_name("fork_server.py")
_ANSWER_WAIT_SEC = 30.0
_PID_BYTES = 4


class ProcessTree:
    """A command with all that it starts. It ends with the command, on `stop`, or when we die."""

    def __init__(self, channel: socket.socket, reaper_pid: int) -> None:
        """`channel` is a socket to its reaper, which stops the tree when that is closed."""
        self.reaper_pid = reaper_pid
        channel.setblocking(False)
        self._channel = channel
        self._exit_code = asyncio.create_task(self._read_exit_code())

    async def wait(self) -> int:
        """Waits for the whole tree. Returns the command's exit code, as a shell would."""
        return await asyncio.shield(self._exit_code)

    async def stop(self) -> int:
        """SIGTERM to the whole tree, then SIGKILL after the grace. Returns the exit code."""
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)
        return await self.wait()

    async def _read_exit_code(self) -> int:
        with self._channel, suppress(OSError):
            if code := await asyncio.get_running_loop().sock_recv(self._channel, 1):
                return code[0]
        return _KILLED  # with its reaper


class _Stream(Protocol):
    def fileno(self) -> int: ...


class ForkServerClient:
    """Starts `fork_server.py` when it is first needed, and asks it for process trees."""

    def __init__(self, script: Path | None = None, env: Mapping[str, str] | None = None) -> None:
        """A command that begins with `script` is a call of its `main`, and needs no interpreter.

        `env` is then what its Python starts with.
        """
        flags, arguments = (["-P", "-u"], [str(script)]) if script else (["-I", "-S"], [])
        self._command = [sys.executable, *flags, str(_SERVER), *arguments]
        self._env = env
        self._server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._lock = threading.RLock()

    def warm_up(self) -> socket.socket:
        """Starts the server without waiting for it. It takes requests on the socket."""
        with self._lock:
            if self._server is None:
                ours, theirs = socket.socketpair()
                with theirs:
                    process = subprocess.Popen(
                        self._command,
                        stdin=theirs.fileno(),
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL,
                        cwd="/",
                        env=_loader_variables() | dict(self._env or {}),
                        start_new_session=True,
                    )
                ours.settimeout(_ANSWER_WAIT_SEC)
                threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie
                self._server = process, ours
            return self._server[1]

    def start(
        self,
        command: Sequence[str],
        grace_sec: float,
        *,
        cwd: str | Path,
        env: Mapping[str, str],
        stdin: _Stream | None = None,
        stdout: _Stream,
        stderr: _Stream,
        leads: bool = False,
    ) -> ProcessTree:
        """A command that `leads` gets the SIGTERM alone, and the grace to end the rest in order."""
        # As bytes, since the server's locale may be another.
        words, folder = list(map(os.fsencode, command)), os.fsencode(os.path.abspath(cwd))
        variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        request = marshal.dumps((words, folder, variables, grace_sec, leads))
        with self._lock, open(os.devnull, "rb") as nothing:
            streams = [stream.fileno() for stream in (stdin or nothing, stdout, stderr)]
            # The server may have been killed since the last request.
            tree = self._send(request, streams, cwd) or self._send(request, streams, cwd)
        if tree is None:
            raise OSError(errno.EAGAIN, "no more processes can be started")
        return tree

    def _send(self, request: bytes, streams: list[int], cwd: str | Path) -> ProcessTree | None:
        with ExitStack() as unless_started:
            ours, theirs = socket.socketpair()
            unless_started.enter_context(ours).settimeout(_ANSWER_WAIT_SEC)
            answer, pid = b"", b""
            with suppress(ConnectionError, TimeoutError):
                with theirs:
                    server = self.warm_up()
                    socket.send_fds(server, [b"\0"], [theirs.fileno(), *streams])
                    # macOS may destroy a socket that is closed before it has been received.
                    pid = server.recv(_PID_BYTES)
                if pid:
                    ours.sendall(request)
                    answer = ours.recv(1)
            if not answer:
                self._kill_server()
                return None
            if number := answer[0]:
                raise OSError(number, os.strerror(number), str(cwd))
            unless_started.pop_all()
            return ProcessTree(ours, int.from_bytes(pid))

    def _kill_server(self) -> None:
        if self._server:
            (process, requests), self._server = self._server, None
            process.kill()
            requests.close()


def _loader_variables() -> dict[str, str]:
    """What some builds of Python need in order to start."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}


FORK_SERVER = ForkServerClient()

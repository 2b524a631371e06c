"""Run in network and mount namespaces of its own, it is a host with systemd-resolved's set-up.

It prints what a sandbox resolves a name to, and whether the resolver's other port is open to it.
"""

import asyncio
import fcntl
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

from scoreledger.runner.environments.bubblewrap import host_system
from scoreledger.runner.environments.bubblewrap.sandbox import Sandbox

_SET_FLAGS, _UP = 0x8914, 1
_ASK = """/usr/local/bin/python3 -c '
import socket
print(socket.gethostbyname("mirror.test"))
resolver = open("/etc/resolv.conf").read().split()[1]
print("closed" if socket.socket().connect_ex((resolver, 8000)) else "open")'"""


def answer_queries(resolver):
    while True:
        query, client = resolver.recvfrom(512)
        header = query[:2] + struct.pack("!5H", 0x8180, 1, 1, 0, 0)
        record = struct.pack("!3HIH4B", 0xC00C, 1, 1, 60, 4, 127, 1, 2, 3)
        resolver.sendto(header + query[12:] + record, client)


async def ask(folder):
    host_system.lay_out(folder / "root")
    sandbox, show = (
        Sandbox(folder, host_system.mounts([]), is_connected=True),
        sys.stdout.buffer.write,
    )
    await sandbox.start()
    await sandbox.run(_ASK, "/", {"LD_LIBRARY_PATH": "/usr/local/lib"}, show, show)
    await sandbox.stop()


if __name__ == "__main__":
    folder, resolver = Path(sys.argv[1]), socket.socket(type=socket.SOCK_DGRAM)
    fcntl.ioctl(resolver, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    resolver.bind(("127.0.0.53", 53))
    threading.Thread(target=answer_queries, args=[resolver], daemon=True).start()
    (folder / "resolv.conf").write_text("nameserver 127.0.0.53\n")
    subprocess.run(["mount", "--bind", folder / "resolv.conf", "/etc/resolv.conf"], check=True)
    with socket.create_server(("127.0.0.53", 8000)):
        asyncio.run(ask(folder))

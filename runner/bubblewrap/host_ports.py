"""The few ports of the host's loopback that a sandbox reaches, under the same address."""

import asyncio
import ipaddress
import re
import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from scoreledger.runner.agents.environment_variables import NO_PROXY
from scoreledger.runner.bubblewrap import network
from scoreledger.runner.forwarding import forward

_ADDRESS = re.compile(
    r"(?<![\w.-])(?:(?P<scheme>[a-z][a-z0-9+]*)://)?(?:[^\s/@]{1,500}@)?"
    r"(?P<host>[\w.-]{1,253}|\[::1\])(?::(?P<port>\d{1,5}))?(?![\w.-])",
    re.IGNORECASE | re.ASCII,
)
_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}


class Endpoint(NamedTuple):
    host: str  # as it was written, since a name may stand for both 127.0.0.1 and ::1
    address: str
    port: int


def endpoints_in(settings: object) -> set[Endpoint]:
    """Those on the loopback that any text in the settings names, as a URL or as HOST:PORT."""
    names, found = _loopback_names(), set()
    for match in _ADDRESS.finditer(_text(settings)):
        host = match["host"].strip("[]").lower()
        port = int(match["port"] or _DEFAULT_PORTS.get((match["scheme"] or "").lower(), 0))
        if 0 < port < 2**16 and _is_loopback(address := names.get(host, host)):
            found.add(Endpoint(host, address, port))
    return found


class HostPorts:
    """The listeners belong to this process, so the image needs no program for them."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._opened: set[tuple[str, int]] = set()
        self._servers: list[asyncio.Server] = []
        self._opening = asyncio.Lock()

    async def open(self, endpoint: Endpoint) -> None:
        async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            await forward(reader, writer, endpoint.host, endpoint.port)

        inside = (endpoint.address, endpoint.port)
        async with self._opening:
            if inside not in self._opened:
                if listener := await asyncio.to_thread(self._listen, *inside):
                    self._servers.append(await asyncio.start_server(carry, sock=listener))
                self._opened.add(inside)

    def close(self) -> None:
        for server in self._servers:
            server.close()

    def _listen(self, address: str, port: int) -> socket.socket | None:
        script = Path(__file__).with_name("listen.py")
        command = [sys.executable, "-I", "-S", str(script), str(self._pid), address, str(port)]
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                result = subprocess.run(
                    command, stdin=theirs.fileno(), capture_output=True, text=True
                )
            _, descriptors, _, _ = socket.recv_fds(ours, 1, 1)
        if result.returncode:
            said = result.stderr.strip().rpartition("\n")[2]
            raise network.NetworkError(f"cannot forward {address}:{port} to the host: {said}")
        if not descriptors:
            return None
        listener = socket.socket(fileno=descriptors[0])
        listener.set_inheritable(False)
        return listener


def _text(value: object) -> str:
    if isinstance(value, Mapping):
        value = [item for name, item in value.items() if name not in NO_PROXY]
    if isinstance(value, list):
        return "\n".join(map(_text, value))
    return value if isinstance(value, str) else ""


def _loopback_names() -> dict[str, str]:
    # A server's 0.0.0.0, when a client is given it, means the loopback.
    names = {"localhost": "127.0.0.1", "0.0.0.0": "127.0.0.1"}
    for line in network.host_file("hosts").lower().splitlines():
        address, *aliases = line.partition("#")[0].split() or [""]
        names = dict.fromkeys(aliases, address) | names
    return names


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False

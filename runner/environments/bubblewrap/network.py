"""Gives a sandbox its own network through slirp4netns, with a few of the host's ports.

A sandbox with a network reaches other machines, and your machine's outside addresses, over IPv4. It
reaches a port on your loopback only if you name that port, as a URL or `HOST:PORT`, in:

- The agent's settings, or its provider's variable. For steady and terminus-2, only `env` counts.
  The model's server stays closed to an agent that uses the gateway.
- The `env` of `--env-arg` or of the verifier, or a variable of yours that the task asks for.
- For a build, the proxy variables. On the host's system, also `PIP_INDEX_URL` and
  `PIP_EXTRA_INDEX_URL`.

To open any other port, add `--agent-arg 'env={"DB": "localhost:5432"}'`.
"""

import asyncio
import ipaddress
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from scoreledger.runner.agents.environment_variables import NO_PROXY
from scoreledger.runner.environments.tunnel import forward
from scoreledger.system import bubblewrap

# The sandbox cannot reach real hosts in this range, and the default, 10.0.2.0/24, is a common one.
_SUBNET = "10.207.113"
_LOOPBACK_HOSTS = "127.0.0.1 localhost sandbox\n::1 localhost\n"
_LOCAL_RESOLVER = re.compile(r"(?m)^nameserver\s+(127\.\S+|0\.0\.0\.0)")
_ADDRESS = re.compile(
    r"(?<![\w.-])(?:(?P<scheme>[a-z][a-z0-9+]*)://)?(?:[^\s/@]{1,500}@)?"
    r"(?P<host>[\w.-]{1,253}|\[::1\])(?::(?P<port>\d{1,5}))?(?![\w.-])",
    re.IGNORECASE | re.ASCII,
)
PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}


class NetworkError(RuntimeError):
    pass


class Endpoint(NamedTuple):
    host: str  # as it was written, since a name may stand for both 127.0.0.1 and ::1
    address: str
    port: int


class Slirp:
    """A slirp4netns process. It ends when its standard input closes, even if we are killed."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self.ended = asyncio.ensure_future(process.wait())

    @classmethod
    async def connect(cls, pid: int) -> "Slirp":
        """`pid` is a process in the sandbox."""
        ready, signal = os.pipe()
        with open(ready, "rb", buffering=0) as readiness, tempfile.TemporaryFile() as log:
            with open(signal, "wb"):
                process = await asyncio.create_subprocess_exec(
                    *_command(pid, f"--ready-fd={signal}"),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                    pass_fds=[signal],
                    env={},
                    start_new_session=True,
                )
            slirp = cls(process)
            try:
                if not await asyncio.to_thread(readiness.read, 1):
                    log.seek(0)
                    raise NetworkError(_failure(log.read().decode(errors="replace")))
            except BaseException:
                await slirp.stop()
                raise
        return slirp

    async def stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        await asyncio.wait([self.ended])


class HostPorts:
    """Ports of the host's loopback that a sandbox reaches under the same address. The listeners
    belong to this process, so the image needs no program for them."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._opened: set[tuple[str, int]] = set()
        self._servers: list[asyncio.Server] = []
        self._opening = asyncio.Lock()

    async def open(self, endpoint: Endpoint) -> None:
        carry = partial(forward, host=endpoint.host, port=endpoint.port)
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
        script = Path(__file__).with_name("open_port.py")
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
            raise NetworkError(f"cannot forward {address}:{port} to the host: {said}")
        if not descriptors:
            return None
        listener = socket.socket(fileno=descriptors[0])
        listener.set_inheritable(False)
        return listener


def endpoints_in(settings: object) -> set[Endpoint]:
    """The loopback addresses that the settings name anywhere, as a URL or as HOST:PORT."""
    names, found = _loopback_names(), set()
    for match in _ADDRESS.finditer(_text(settings)):
        host = match["host"].strip("[]").lower()
        port = int(match["port"] or _DEFAULT_PORTS.get((match["scheme"] or "").lower(), 0))
        if 0 < port < 2**16 and _is_loopback(address := names.get(host, host)):
            found.add(Endpoint(host, address, port))
    return found


def files(*, is_connected: bool) -> dict[str, str]:
    """The text of the network's files in the sandbox's /etc, by name."""
    if not is_connected:
        return {"hosts": _LOOPBACK_HOSTS, "resolv.conf": ""}
    # slirp4netns passes queries for this address on to the host's own resolver.
    resolvers = _LOCAL_RESOLVER.sub(f"nameserver {_SUBNET}.3", _host_file("resolv.conf"))
    return {"hosts": _LOOPBACK_HOSTS + _host_file("hosts"), "resolv.conf": resolvers}


def failed_attempts(pid: int) -> int:
    """Counts connections with no route, and lookups with no resolver, in that sandbox."""
    try:
        lines = Path(f"/proc/{pid}/net/snmp").read_text().splitlines()
    except OSError:  # it has died
        return 0
    # Each protocol has a line of names, and then one of counts.
    names, counts = (" ".join(lines[first::2]).split() for first in (0, 1))
    return int(counts[names.index("OutNoRoutes")]) + int(counts[names.index("NoPorts")])


def missing_program() -> str | None:
    if shutil.which("slirp4netns"):
        return None
    return "a sandbox's network needs slirp4netns, which is not installed (apt install slirp4netns)"


@cache
def why_unavailable() -> str | None:
    """Why a sandbox cannot have a network on this machine, with the fix."""
    if found := bubblewrap.why_unavailable() or missing_program():
        return found
    command = [*bubblewrap.bare_command(), "--info-fd", "2", "/bin/sh", "-c", "echo; read _"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as sandbox:
        assert sandbox.stdout and sandbox.stderr
        pid = json.load(sandbox.stderr)["child-pid"]
        sandbox.stdout.readline()
        attempt = subprocess.run(_command(pid), input="", capture_output=True, text=True)
    return _failure(attempt.stderr) if attempt.returncode else None


def _host_file(name: str) -> str:
    path = Path("/etc", name)
    return path.read_text(errors="replace") if path.exists() else ""


def _command(pid: int, *options: str) -> list[str]:
    return [
        shutil.which("slirp4netns") or "slirp4netns",
        *("--configure", "--mtu=65520", f"--cidr={_SUBNET}.0/24", "--disable-host-loopback"),
        *("--enable-seccomp", "--exit-fd=0", *options, str(pid), "tap0"),
    ]


def _failure(said: str) -> str:
    lines = [line for line in said.splitlines() if not line.startswith("WARNING")]
    return (
        f"slirp4netns cannot give a sandbox a network here ({' '.join(lines[:1])}): "
        "let this user open /dev/net/tun"
    )


def _text(value: object) -> str:
    if isinstance(value, Mapping):
        value = [item for name, item in value.items() if name not in NO_PROXY]
    if isinstance(value, list):
        return "\n".join(map(_text, value))
    return value if isinstance(value, str) else ""


def _loopback_names() -> dict[str, str]:
    # A server's 0.0.0.0, when a client is given it, means the loopback.
    names = {"localhost": "127.0.0.1", "0.0.0.0": "127.0.0.1"}
    for line in _host_file("hosts").lower().splitlines():
        address, *aliases = line.partition("#")[0].split() or [""]
        names = dict.fromkeys(aliases, address) | names
    return names


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False

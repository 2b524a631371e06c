"""Starts the agent's process in bubblewrap, with our Python and one port of the host."""

import asyncio
import json
import os
import socket
import tempfile
from collections.abc import Iterator

from scoreledger.runner.environments.bubblewrap import network
from scoreledger.runner.environments.transfer import SandboxError
from scoreledger.system import bubblewrap

_OUR_CODE = "/run/python"
_VARIABLES = {
    "HOME": "/root",
    "PATH": "/usr/bin:/bin",
    "PYTHONPATH": _OUR_CODE,
    "PYTHONUTF8": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HARBOR_TELEMETRY": "0",
}


class AgentSandbox:
    """The agent's own sandbox, which ends with this process. `channel` is a socket into it."""

    async def start(self) -> None:
        python = bubblewrap.own_python()
        mounts = bubblewrap.system_mounts() | python.mounts
        self.channel, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as info:
            self._process = await asyncio.create_subprocess_exec(
                *(*bubblewrap.isolating_command(), "--info-fd", str(info.fileno())),
                *("--tmpfs", "/tmp", "--dir", "/root", *bubblewrap.read_only(mounts, [])),
                *(*_our_code(), *bubblewrap.kernel_mounts(), "--chdir", "/root", *python.command),
                *("-m", "scoreledger.runner.harbor.trial.main", "agent"),
                stdin=theirs.fileno(),
                stdout=asyncio.subprocess.PIPE,
                env=_VARIABLES | python.variables,
                pass_fds=[info.fileno()],
                start_new_session=True,
            )
            assert self._process.stdout
            if not await self._process.stdout.readline():
                raise SandboxError("the sandbox for the agent's own process did not start")
            info.seek(0)
            self._ports = network.HostPorts(json.load(info)["child-pid"])

    async def open_port_of(self, url: str) -> None:
        for endpoint in network.endpoints_in(url):
            await self._ports.open(endpoint)


def _our_code() -> Iterator[str]:
    """Lists our code part by part, since a checkout links the parts. Omits the built-in tasks."""
    for part in bubblewrap.OWN_PACKAGE.iterdir():
        if part.name != "tasks":
            inside = f"{_OUR_CODE}/scoreledger/{part.name}"
            yield from ("--ro-bind", os.path.realpath(part), inside)

"""Commands in a container."""

import asyncio
import os
import re
from subprocess import DEVNULL, PIPE

from scoreledger.ledger.host.docker_engine import EngineError, docker

_PRIVATE = re.compile(r"(?i)(?!DOCKER_)\w*(KEY|TOKEN|SECRET|PASSW|CREDENTIAL|JUDGE_URL)\w*")


def exec_command(
    container: str, command: str, cwd: str | None, env: dict[str, str], user: str | int | None
) -> tuple[list[str], dict[str, str]]:
    """The words and the client's environment. Keys go in the latter, where `ps` does not show them
    to other users. Not all may, since the client itself obeys PATH, HOME and others."""
    private = {name: value for name, value in env.items() if _PRIVATE.fullmatch(name)}
    options = [f"--env={name}" if name in private else f"--env={name}={env[name]}" for name in env]
    options += [f"--workdir={cwd}"] if cwd else []
    options += [] if user is None else [f"--user={user}"]
    return ["docker", "exec", *options, container, "bash", "-c", command], os.environ | private


async def is_alive(container: str) -> bool:
    """By a command, since the engine may be late to hear that a container has died."""
    try:
        await docker("exec", "--workdir=/", "--user=0", container, "bash", "-c", ":")
    except EngineError as error:
        return error.exit_code is None or "executable file not found" in str(error)
    return True


class Tether:
    """Ends a container's programs when this process ends, even by SIGKILL.

    Otherwise an agent would go on, and spend tokens that nobody counts.
    """

    def __init__(self, client: asyncio.subprocess.Process) -> None:
        self._client = client

    @classmethod
    async def to(cls, container: str) -> "Tether":
        command = ("exec", "--interactive", "--workdir=/", "--user=0", container)
        script = ("sh", "-c", "read -r _; kill -KILL -1")
        return cls(
            await asyncio.create_subprocess_exec(
                "docker", *command, *script, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL
            )
        )

    def cut(self) -> None:
        assert self._client.stdin is not None
        self._client.stdin.close()

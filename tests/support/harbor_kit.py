"""A Harbor agent and an environment for the tests. A copy lies in each project that uses them."""

import asyncio
import os
import shlex
import time
from contextlib import suppress
from pathlib import Path

from harbor.agents.agent_auth_resolution import ModelConnectionSpec
from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent

from scoreledger import BubblewrapEnvironment

SPOIL = "echo 0 > /app/answer"


class Script(BaseAgent):
    """Runs a Python script of the project, with kit.py, inside the sandbox."""

    def __init__(self, *arguments, script="agent.py", **named):
        super().__init__(*arguments, **named)
        self._script = script

    @staticmethod
    def name():
        return "script"

    def version(self):
        return "1.2.3"

    async def setup(self, environment):
        await environment.ensure_dirs(["/opt/agent"])
        for name in ("kit.py", self._script):
            await environment.upload_file(Path(name).resolve(), f"/opt/agent/{name}")

    async def run(self, instruction, environment, context):
        command = f"python3 /opt/agent/{self._script}"
        result = await environment.exec(command, env={"INSTRUCTION": instruction})
        if result.return_code:
            raise RuntimeError(result.stderr or result.stdout)


class Installed(BaseInstalledAgent):
    """As `Script`, but it calls a model. Each run of its installer notes its networks."""

    MODEL_CONNECTION = ModelConnectionSpec(default_provider="openai")
    capabilities = AgentCapabilities(base_url=True)

    @staticmethod
    def name():
        return "installed"

    async def install(self, environment):
        await environment.ensure_dirs(["/opt/agent"])
        for name in ("kit.py", "caller.py"):
            await environment.upload_file(Path(name).resolve(), f"/opt/agent/{name}")
        await environment.exec("grep -c : /proc/net/dev >> /opt/agent/interfaces")

    async def run(self, instruction, environment, context):
        model = self.model_connection
        env = {"OPENAI_API_KEY": model.api_key, "OPENAI_BASE_URL": model.execution_base_url}
        await self.exec_as_agent(environment, "python3 /opt/agent/caller.py", env=env)


class Socketless(Script):
    """As on Docker Desktop, where a mounted folder shows the socket, and nothing answers on it."""

    async def setup(self, environment):
        [socket] = environment.overlay.socket_folder.iterdir()
        socket.unlink()
        socket.touch()
        await super().setup(environment)


class Unruly(Script):
    """Runs its script, and then misbehaves on the host, as $MISCHIEF says."""

    async def run(self, instruction, environment, context):
        try:
            await super().run(instruction, environment, context)
        finally:
            context.cost_usd = 0.25 if await _is_alive(environment) else None
        match self.extra_env["MISCHIEF"]:
            case "block":
                self.late = asyncio.ensure_future(environment.exec(f"sleep 6; {SPOIL}"))
                await asyncio.sleep(0.5)
                time.sleep(600)
            case "swallow":
                while True:
                    try:
                        await environment.exec("sleep 600")
                    except BaseException:
                        with suppress(BaseException):
                            await environment.exec(SPOIL)
            case "impatient":
                await asyncio.wait_for(asyncio.sleep(5), 0.01)
            case "exit":
                os._exit(3)
            case "spend":
                while True:
                    context.n_input_tokens = (context.n_input_tokens or 0) + 100
                    await asyncio.sleep(0.05)


async def _is_alive(environment):
    """Asked past the instance's own `exec`, which refuses an agent that has been stopped."""
    return (await type(environment).exec(environment, "sleep 0.1")).return_code == 0


class Remote(BubblewrapEnvironment):
    """As a cloud's sandbox: it shares no folder, and a cancelled command goes on.

    As on Modal for a user other than root, a command is quoted for `su`, and its length is capped.
    """

    async def exec(self, command, *arguments, **named):
        if (length := len(f"bash-csu agent -s /bin/bash -c {shlex.quote(command)}")) > 2**16:
            raise ValueError(f"the arguments have {length} bytes")
        running = asyncio.ensure_future(super().exec(command, *arguments, **named))
        running.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(running)

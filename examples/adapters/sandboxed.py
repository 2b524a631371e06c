"""A Harbor agent that runs an adapter's program in the sandbox, just as `--local` would.

`examples/adapters/` runs OpenEvolve 0.4.1, Codex 0.177.3 and CORAL 0.5.1, and refuses other
versions. Their dependencies are not pinned. Each takes `--model`, `OPENAI_API_KEY` and optionally
`OPENAI_BASE_URL`. The sandbox needs the network and `python3`. On bubblewrap, Codex and CORAL need
`npm` on the host, and CORAL also `git`.

OpenEvolve and CORAL need a task that takes submissions, carry nothing through a stream, and count
no tokens without the gateway. They also run with `--local`, as
`python -m examples.adapters.openevolve.run` or `examples.adapters.coral.run`, where the arguments
are flags. **The model's code then runs as you.**
"""

import os
import shlex
import tempfile
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harbor.agents.agent_auth_resolution import ModelConnectionSpec
from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import NonZeroAgentExitCodeError, UnknownApiError
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

from examples.adapters.episode import PROVIDER_FAILED

HOME = "/installed-agent"
_DETAIL_CHARS = 2000


async def run_checked(environment: BaseEnvironment, command: str, user: str | None = None) -> str:
    result = await environment.exec(command, user=user)
    if result.return_code:
        said = f"{result.stdout or ''}{result.stderr or ''}".strip()[-_DETAIL_CHARS:]
        raise RuntimeError(f"`{command}` failed in the sandbox: {said}")
    return result.stdout or ""


async def upload_adapters(environment: BaseEnvironment) -> None:
    await run_checked(environment, f"mkdir -p {HOME}/examples/adapters", "root")
    await environment.upload_dir(Path(__file__).parent, f"{HOME}/examples/adapters")


class SandboxedProgram(BaseAgent):
    """The program finds its own state after a resume. It takes a base URL, and so the gateway
    meters it."""

    MODULE: str
    MODEL_CONNECTION = ModelConnectionSpec(default_provider="openai")
    capabilities = AgentCapabilities(base_url=True)
    uses_ledger = True

    @abstractmethod
    async def install(self, environment: BaseEnvironment) -> None: ...

    @abstractmethod
    def arguments(self) -> list[str]: ...

    @staticmethod
    def _parse_model_name_for_connection(
        model_name: str, *, skip_model_parsing: bool = False
    ) -> tuple[str | None, str]:
        """The program speaks only OpenAI's protocol, whoever made the model."""
        return "openai", model_name.removeprefix("openai/")

    @classmethod
    def preflight(
        cls, kwargs: dict[str, Any] | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        super().preflight(kwargs, env)
        if not (env or {}).get("OPENAI_API_KEY", os.environ.get("OPENAI_API_KEY")):
            raise ValueError("set $OPENAI_API_KEY, to any value for a server that needs none")

    async def setup(self, environment: BaseEnvironment) -> None:
        await upload_adapters(environment)
        await self.install(environment)
        # Here, a refusal is the environment's failure, and earns the method no zero.
        result = await environment.exec(self._command("--check"), env=self._variables())
        if result.return_code:
            raise RuntimeError((result.stderr or result.stdout or "").strip()[-_DETAIL_CHARS:])

    async def run(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "instruction.md").write_text(instruction)
            await environment.upload_file(Path(folder, "instruction.md"), f"{HOME}/instruction.md")
        log = self.environment_logs_dir / f"{self.name()}.txt"
        command = f"{self._command()} >> {log} 2>&1"
        if code := (await environment.exec(command, env=self._variables())).return_code:
            said = await run_checked(environment, f"tail -n 3 {log}")
            kind = UnknownApiError if code == PROVIDER_FAILED else NonZeroAgentExitCodeError
            raise kind(f"Command failed (exit {code}): {said.strip()[-_DETAIL_CHARS:]}")

    def _command(self, *more: str) -> str:
        # From HOME, so that none of the task's files is taken for a module.
        words = ["python3", "-u", "-m", self.MODULE, *self.arguments(), *more]
        return f"cd {HOME} && {shlex.join(words)}"

    def _variables(self) -> dict[str, str]:
        connection = self.model_connection
        given = {
            "OPENAI_API_KEY": connection.api_key,
            "OPENAI_BASE_URL": connection.execution_base_url,
        }
        return {k: v for k, v in given.items() if v} | {"SCORELEDGER_TASK_DIR": HOME}

"""CORAL in a sandbox. It has no published package, so the user brings its wheel.

`--agent examples.adapters.coral.agent:Coral` runs several Codex agents, each in a git worktree,
until a budget runs out. Web search is on. A resume brings back their worktrees, attempts and notes,
but not their conversations.

- `wheel=FILE`: a wheel of Human-Agent-Society/CORAL at `v0.5.1` (commit `aff34643318a`). The
  package `coral` on PyPI is another project. Only the wheel's path is logged.
- `agents=N` (2): how many agents share the budget.
- `file=NAME` (`solution.json`): the file that `coral eval` submits.
"""

import shlex

from harbor.agents.options import AgentOptions
from harbor.environments.base import BaseEnvironment
from pydantic import FilePath, PositiveInt

from examples.adapters.codex import release
from examples.adapters.coral.run import PIN
from examples.adapters.sandboxed import HOME, SandboxedProgram, run_checked

_SYSTEM = "command -v git && command -v npm || (apt-get update && apt-get install -y git npm)"
# Its other dependencies are large, and serve its gateway and dashboard, which stay off.
_DEPENDENCIES = "omegaconf pyyaml"


class Options(AgentOptions):
    wheel: FilePath
    agents: PositiveInt = 2
    file: str = "solution.json"


class Coral(SandboxedProgram):
    MODULE = "examples.adapters.coral.run"
    options_model = Options
    options: Options

    @staticmethod
    def name() -> str:
        return "coral"

    def version(self) -> str:
        return f"{PIN}+codex.{release.PIN}"

    async def install(self, environment: BaseEnvironment) -> None:
        wheel, pip = f"{HOME}/{self.options.wheel.name}", "python3 -m pip install -q"
        await environment.upload_file(self.options.wheel, wheel)
        packages = f"{pip} {_DEPENDENCIES} && {pip} --no-deps {shlex.quote(wheel)}"
        for command in (_SYSTEM, packages, release.INSTALL):
            await run_checked(environment, command, "root")

    def arguments(self) -> list[str]:
        return ["--agents", str(self.options.agents), "--file", self.options.file]

"""OpenEvolve in a sandbox, so that the programs it evolves run there too.

`--agent examples.adapters.openevolve.agent:OpenEvolve` evolves a Python program, and submits what
each version prints. So it does not suit a task where the last submission counts. A program that
fails costs no submission. A resume brings back the population. Three failed model calls in a row
end the try as `provider`.

- `program=FILE`: the program to start from. Only its path is logged.
- `config=JSON`: OpenEvolve's settings, except the model and the system message. By default a
  program gets 60 s and one try, a call gets 600 s and 16,000 tokens, and the seed is the attempt's
  number.

A program is not given `$JUDGE_URL` or the gateway's token, but could find them in the sandbox.
"""

import json
from typing import Any

from harbor.agents.options import AgentOptions
from harbor.environments.base import BaseEnvironment
from pydantic import FilePath

from examples.adapters.openevolve.run import PIN
from examples.adapters.sandboxed import HOME, SandboxedProgram, run_checked

_PROGRAM = f"{HOME}/program.py"


class Options(AgentOptions):
    program: FilePath | None = None
    config: dict[str, Any] = {}


class OpenEvolve(SandboxedProgram):
    MODULE = "examples.adapters.openevolve.run"
    options_model = Options
    options: Options

    @staticmethod
    def name() -> str:
        return "openevolve"

    def version(self) -> str:
        return PIN

    async def install(self, environment: BaseEnvironment) -> None:
        await run_checked(environment, f"python3 -m pip install -q openevolve=={PIN}", "root")
        if self.options.program:
            await environment.upload_file(self.options.program, _PROGRAM)

    def arguments(self) -> list[str]:
        program = ["--program", _PROGRAM] if self.options.program else []
        return [*program, "--config", json.dumps(self.options.config)]

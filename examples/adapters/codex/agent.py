"""Harbor's Codex agent for an open-ended task: pinned, told its budget, and kept at work.

`--agent examples.adapters.codex.agent:Codex` tells Codex how to submit and what budget is left. It
starts another turn whenever Codex ends one, until a budget runs out or three turns in a row submit
nothing. Plugins, apps and analytics are off. To turn off web search too, give
`--agent-arg web_search=disabled`.
"""

import json
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from harbor.agents.installed import codex
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

from examples.adapters.codex.release import INSTALL, PIN, SETTINGS, check_version
from examples.adapters.sandboxed import HOME, run_checked, upload_adapters

_IDLE_TURNS = 3  # in a row without a submission: it has given up, and more would only cost money
_HOW_TO_SUBMIT = f"""To submit a solution and see its score, run:

    python3 {HOME}/examples/adapters/submit.py FILE

Submit early, and again whenever you have something better: you may be stopped at any moment.
Nobody will answer a question."""
_GO_ON = "Go on: look for a better solution, by another approach if need be, and submit it."
_READ_STANDING = """import json
from examples.adapters.episode import ask
print(json.dumps([ask("/status"), ask("/usage")]))"""
# For each limit: its variable, the field of /usage that counts against it, and its wording.
_LIMITS = (
    ("SCORELEDGER_BUDGET_SEC", "t", "{:,.0f} seconds"),
    ("SCORELEDGER_MAX_TOKENS", "n_total_tokens", "{:,.0f} tokens"),
    ("SCORELEDGER_MAX_COST_USD", "cost_usd", "${:,.2f}"),
)


class Standing(NamedTuple):
    status: dict[str, Any]
    usage: dict[str, Any]


class Codex(codex.Codex):
    def __init__(self, *arguments: Any, version: str = PIN, **named: Any) -> None:
        check_version(version)
        super().__init__(*arguments, version=version, **named)

    @classmethod
    def parse_options(
        cls, kwargs: dict[str, Any] | None = None, env: Mapping[str, str] | None = None
    ) -> Any:
        check_version((kwargs or {}).get("version", PIN))
        return super().parse_options(kwargs, env)

    async def install(self, environment: BaseEnvironment) -> None:
        """Harbor's own installer needs GitHub, nodejs.org and ripgrep as well."""
        if not await self.is_requested_version_installed(environment):
            await self.ensure_system_dependencies(environment, ("nodejs", "npm"))
            await run_checked(environment, INSTALL, "root")

    async def setup(self, environment: BaseEnvironment) -> None:
        await super().setup(environment)
        found = await environment.exec(self.get_version_command())
        check_version(None if found.return_code else self.parse_version(found.stdout or ""))
        await upload_adapters(environment)

    def build_cli_flags(self) -> str:
        return " ".join([*(f"-c {setting}" for setting in SETTINGS), super().build_cli_flags()])

    async def run(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        if not self.extra_env.keys() >= {"JUDGE_URL", "SCORELEDGER_FEEDBACK"}:
            await super().run(instruction, environment, context)
            return
        start = now = await _standing(environment)
        prompt, idle_turns = f"{instruction.strip()}\n\n{_HOW_TO_SUBMIT}", 0
        try:
            while idle_turns < _IDLE_TURNS and not _is_over(now):
                await super().run(f"{prompt}\n\n{self._budget(start, now)}", environment, context)
                before, now = now, await _standing(environment)
                idle_turns = idle_turns + 1 if now.status["used"] == before.status["used"] else 0
                prompt, self._resume = _GO_ON, True  # as Harbor's `resume` does around this method
        finally:
            self._resume = False

    def _budget(self, start: Standing, now: Standing) -> str:
        left = []
        for variable, field, wording in _LIMITS:
            if limit := self.extra_env.get(variable):
                spent = (now.usage[field] or 0) - (start.usage[field] or 0)
                left.append(wording.format(float(limit) - spent))
        if (remaining := now.status["remaining"]) is not None:
            left.append(f"{remaining:,} submissions")
        best = "" if now.status["best"] is None else f"Your best score is {now.status['best']}. "
        return f"{best}What is left of your budget: {', '.join(left)}."


async def _standing(environment: BaseEnvironment) -> Standing:
    """From the sandbox, since $JUDGE_URL is an address in there."""
    command = f"cd {HOME} && python3 -c {shlex.quote(_READ_STANDING)}"
    return Standing(*json.loads(await run_checked(environment, command)))


def _is_over(standing: Standing) -> bool:
    return standing.status["remaining"] == 0 or standing.usage["exhausted"] is not None

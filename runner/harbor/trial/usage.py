"""Reads an agent's own count of its tokens and dollars, and reports what is new.

Without the gateway, token and dollar limits rest on the agent's own count. That misses any call
that the agent had not recorded when it stopped.

- `steady` and `terminus-2` are checked at each call.
- `claude-code` and `codex` are checked about once a second, so they may overshoot by a few calls.
  Codex records a call only when its command has ended.
- Other installed agents report only at the end, so these limits are refused for them.
- Your own `BaseAgent` must update its `AgentContext`, which is read whenever it awaits.

A dollar limit needs a price from LiteLLM, or for steady and terminus-2 from `model_info`.
"""

import asyncio
import shlex
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

from harbor.agents.base import BaseAgent
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.models.agent.context import AgentContext
from harbor.models.trajectories import Trajectory

from scoreledger.ledger.events import Usage
from scoreledger.runner.environments.transfer import Transfer

MOVED_RECORDS = "/logs/agent/sessions"  # where Harbor puts them when the agent stops
_MAX_AMOUNT = 10**12


class Meter:
    """Turns running totals into increments. A total that falls gives no refund."""

    def __init__(self, report: Callable[[Usage], Awaitable[None]], start: Usage) -> None:
        self._report = report
        self._highest = {name: getattr(start, name) for name in Usage.__struct_fields__}
        self._lock = asyncio.Lock()

    async def read(self, total: Usage) -> None:
        async with self._lock:
            risen: dict[str, Any] = {}
            for name, highest in self._highest.items():
                now = getattr(total, name)
                if _is_amount(now) and (highest is None or now > highest):
                    risen[name] = float(now) if name == "cost_usd" else int(now)
            added = {name: now - (self._highest[name] or 0) for name, now in risen.items()}
            # Zeros alone are an agent's defaults, and say nothing of what it has used.
            if any(added.values()) or (added and total.n_total_tokens):
                self._highest |= risen
                await self._report(Usage(**added))


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value <= _MAX_AMOUNT


def usage_in(context: AgentContext | None) -> Usage:
    if context is None:
        return Usage()
    tokens = (context.n_input_tokens, context.n_output_tokens, context.n_cache_tokens)
    return Usage(*tokens, context.cost_usd or None)  # Harbor gives 0 for a model with no price


def keeps_session_records(kind: type[BaseAgent]) -> bool:
    return (
        issubclass(kind, BaseInstalledAgent)
        and kind.convert_trajectory is not BaseInstalledAgent.convert_trajectory
        # It does not say where its records are until it runs.
        and not any(parent.__name__ == "Fx" for parent in kind.__mro__)
    )


class SessionRecords:
    """The files in which an agent such as claude-code writes down each call as it goes."""

    def __init__(self, agent: BaseInstalledAgent, transfer: Transfer) -> None:
        self.folder = str(agent.remote_session_logs_dir)
        self.exist = False
        self._agent = agent
        self._transfer = transfer
        self._listing: str | None = None
        self._usage = Usage()

    def forget(self) -> None:
        """Call it for a step that starts a new conversation, whose totals start from zero."""
        self._listing, self._usage = None, Usage()

    async def usage(self) -> Usage:
        for folder in dict.fromkeys((self.folder, MOVED_RECORDS)):
            sizes = f"find {shlex.quote(folder)} -name '*.jsonl' -exec wc -c {{}} +"
            if listing := (await self._transfer.run(sizes)).stdout:
                break
        if listing and listing != self._listing:
            with tempfile.TemporaryDirectory(dir=self._transfer.scratch) as logs:
                await self._transfer.fetch(folder, Path(logs, "sessions"), links=False)
                self._usage = await asyncio.to_thread(self._usage_in, Path(logs))
            self._listing = listing
        return self._usage

    def _usage_in(self, logs: Path) -> Usage:
        trajectories = filter(None, map(self._agent.convert_trajectory, _conversations(logs)))
        if not (found := [_totals(one) for one in trajectories if one.final_metrics]):
            return self._usage
        self.exist = True
        return sum(found, Usage())


def _conversations(logs: Path) -> Iterator[Path]:
    """Moves each conversation into a folder of logs of its own. Given several, Harbor reads no
    claude-code project, and only the newest codex thread."""
    sessions = logs / "sessions"
    parts = [*sessions.glob("projects/*/"), *sessions.rglob("rollout-*.jsonl")]
    for number, part in enumerate(parts):
        moved = logs / str(number) / part.relative_to(logs)
        moved.parent.mkdir(parents=True)
        part.rename(moved)
        yield logs / str(number)
    if not parts:
        yield logs


def _totals(trajectory: Trajectory) -> Usage:
    totals = trajectory.final_metrics
    assert totals is not None
    # Harbor gives no total once a single call has no price.
    known = sum(step.metrics.cost_usd or 0 for step in trajectory.steps if step.metrics)
    return Usage(
        totals.total_prompt_tokens,
        totals.total_completion_tokens,
        totals.total_cached_tokens,
        totals.total_cost_usd or known or None,
    )

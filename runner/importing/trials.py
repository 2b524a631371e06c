"""Another tool's results, as its reader hands them over."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from scoreledger.judge.protocol import Ending
from scoreledger.ledger.events import EpisodeImported, Point, Usage
from scoreledger.ledger.spec import EpisodeSpec, Rules
from scoreledger.ledger.traces import TraceEntry
from scoreledger.runner.foreign_json import as_amount, as_count
from scoreledger.runner.harbor.rewards import why_no_reward
from scoreledger.runner.identity import digest

# A task that scores submissions has no pass mark. Its scorer is where tide keeps it.
OPEN_ENDED = Rules(scorer="environment/score.py", recomputable=False)

_DETAIL_CHARS = 2000


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    ending: Ending
    seconds: float = 0.0
    usage: Usage = field(default_factory=Usage)
    was_verified: bool = True
    # These are large, so each is read only when its episode is logged.
    points: Callable[[], Sequence[Point]]
    entries: Callable[[], Iterable[TraceEntry]] | None

    def digest(self) -> str:
        ending = self.ending
        return digest(msgspec.to_builtins([ending.rewards, ending.exception_type, self.usage]))


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    source: EpisodeImported
    spec: EpisodeSpec  # without its id and its `agent_ref`, which depend on the lab
    agent_config: dict[str, Any]  # without secrets
    result: Result | None
    why_unreadable: str | None = None


@dataclass(frozen=True, kw_only=True)
class ForeignJob:
    name: str
    key: str  # the same for a copy, and for the job as it was earlier
    has_id: bool  # or else another job may have the same key
    numbers_attempts: bool  # whether its trials say which attempt they are
    trials: list[Trial]
    planned: int | None = None


def usage_in(fields: Mapping[str, object], prefix: str = "") -> Usage:
    return Usage(
        as_count(fields.get(f"{prefix}n_input_tokens")),
        as_count(fields.get(f"{prefix}n_output_tokens")),
        as_count(fields.get(f"{prefix}n_cache_tokens")),
        as_amount(fields.get(f"{prefix}cost_usd")),
    )


def with_rewards(ending: Ending, rewards: dict[str, float]) -> Ending:
    """A trial that raised keeps its reward, as it does in Harbor."""
    detail = (ending.detail or why_no_reward(rewards) or "")[-_DETAIL_CHARS:] or None
    return msgspec.structs.replace(
        ending, reward=rewards.get("reward"), rewards=rewards, detail=detail
    )


def as_fake(spec: EpisodeSpec) -> EpisodeSpec:
    """A made-up score must never be pooled with a real one, or pass for one."""
    return msgspec.structs.replace(
        spec,
        agent=f"{spec.agent} (fake)",
        agent_digest=digest(["fake", spec.agent_digest]),
        isolation="none",
    )

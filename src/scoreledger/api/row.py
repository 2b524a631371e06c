"""An episode's result, in tide-eval's shape."""

import time
from dataclasses import dataclass
from typing import Any

import msgspec

from scoreledger.judge.protocol import Outcome
from scoreledger.ledger.failures.categories import counts_against_agent
from scoreledger.runner.scheduler import Result


@dataclass(frozen=True)
class Row:
    """`rewards` lacks the key `reward` where there is none, and the tag `error` then says why."""

    key: str
    kind: str
    task: str
    tags: dict[str, Any]
    rewards: dict[str, float]
    uri: str
    created_at: float
    episode_id: str


def as_row(result: Result) -> Row:
    spec, limits = result.spec, result.spec.limits
    outcome = result.outcome if result.fate in ("ran", "skipped") else None
    labels: dict[str, Any] = {
        "attempt": spec.attempt,
        "budget": limits.time_sec / 3600,
        "budget_time_h": limits.time_sec / 3600,
        "budget_max_submissions": limits.submissions,
        "budget_max_tokens": limits.tokens,
        "budget_max_cost_usd": limits.cost_usd,
        "stream": spec.stream,
        "position": spec.position,
    }
    facts: dict[str, Any] = {"error": result.fate}
    if outcome:
        usage = msgspec.structs.asdict(outcome.usage)
        facts = {
            "error": _error(outcome),
            "used_sec": outcome.t,
            "used_n_submissions": outcome.submissions,
            "used_n_total_tokens": outcome.usage.n_total_tokens,
            **{f"used_{name}": value for name, value in usage.items()},
        }
    return Row(
        key=spec.key or spec.id,
        kind="episode",
        task=spec.task,
        tags=_known(labels) | spec.tags | _known(facts),
        rewards=_rewards(outcome) if outcome else {},
        uri=f"{spec.executor}://{spec.id}",
        created_at=outcome.sealed_at if outcome else time.time(),
        episode_id=spec.id,
    )


def _error(outcome: Outcome) -> str | None:
    if outcome.is_excluded:
        return "excluded"
    return outcome.exception_type or (None if _rewards(outcome) else outcome.category)


def _rewards(outcome: Outcome) -> dict[str, float]:
    if outcome.category and not counts_against_agent(outcome.category):
        return {}
    others = {name: value for name, value in outcome.rewards.items() if name != "reward"}
    return _known({"reward": outcome.reward}) | others


def _known(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}

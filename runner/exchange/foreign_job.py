"""Another tool's job, in the form that every importer gives it to the recorder."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from scoreledger.foreign_json import MAX_NAME_CHARS, as_amount, as_count, as_name, part
from scoreledger.judge.protocol import Ending
from scoreledger.ledger.canonical_json import digest
from scoreledger.ledger.episode_spec import EpisodeSpec, Rules
from scoreledger.ledger.events import EpisodeImported, Point, Usage
from scoreledger.ledger.traces import TraceEntry
from scoreledger.runner.agents.secrets import Scrubber
from scoreledger.runner.harbor.results import why_no_reward

# A task that scores submissions has no pass mark. Its scorer is where tide keeps it.
OPEN_ENDED = Rules(scorer="environment/score.py", recomputable=False)

_DETAIL_CHARS = 2000
_PATH = re.compile(r"(/|~/|\.\.?/|[A-Za-z]:\\)[^\n]*")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@|(?<=[?&])(\w*(key|token|secret))=[^&\s]*", re.I)


@dataclass(frozen=True, slots=True, kw_only=True)
class ForeignResult:
    ending: Ending
    seconds: float = 0.0
    usage: Usage = field(default_factory=Usage)
    was_verified: bool = True
    # These are large, so each is read only when its episode is logged.
    points: Callable[[], Sequence[Point]]
    entries: Callable[[], Iterable[TraceEntry]] | None

    def digest(self) -> str:
        ending = self.ending
        facts: list[object] = [ending.rewards, ending.exception_type, self.usage]
        # Only where they matter, so that an ordinary result has the digest that format 1 gave it.
        if ending.reward_valid is False or ending.unverified_step or ending.error_policy:
            facts += [ending.reward_valid, ending.unverified_step, ending.error_policy]
        return digest(msgspec.to_builtins(facts))


@dataclass(frozen=True, slots=True, kw_only=True)
class ForeignTrial:
    source: EpisodeImported
    spec: EpisodeSpec  # without its id and its `agent_ref`, which depend on the lab
    agent_config: dict[str, Any]  # without secrets
    result: ForeignResult | None
    why_unreadable: str | None = None


@dataclass(frozen=True, kw_only=True)
class ForeignJob:
    names: list[str]  # its folder's, and then longer ones for when that is taken
    key: str  # the same for a copy, and for the job as it was earlier
    has_id: bool  # or else another job may have the same key
    numbers_attempts: bool  # whether its trials say which attempt they are
    trials: list[ForeignTrial]
    is_whole: bool = True
    planned: int | None = None
    agents: int | None = None
    has_folders: bool = True  # one for each trial that began
    folders: Sequence[Path] = ()  # of a Harbor job: its own, and then its trials'
    notes: Sequence[str] = ()  # for the user


def names_for(name: str, parent: Path) -> list[str]:
    """`run`, then `old-prompt/run`, and so on up the folders."""
    above = [as_name(part) or "" for part in parent.parts[1:]]
    names = ("/".join([*above[start:], name]) for start in range(len(above), -1, -1))
    return [one for one in names if len(one) <= MAX_NAME_CHARS]


def told_apart(jobs: Sequence[ForeignJob]) -> list[ForeignJob]:
    """Drops each name that fits several jobs, unless a job has no other name."""
    keys = defaultdict[str, set[str]](set)
    for job in jobs:
        for name in job.names:
            keys[name].add(job.key)
    return [
        replace(job, names=[name for name in job.names if len(keys[name]) == 1] or job.names)
        for job in jobs
    ]


def logged_settings(given: dict[str, Any], scrubber: Scrubber) -> tuple[dict[str, Any], str]:
    """An agent's settings as they may be logged, and their digest."""
    settings = _portable(scrubber.settings(given))
    # Any variable may hold a secret, whatever its name, so only the digest takes the values in.
    names = {name: f"${{{name}}}" for name in part(settings, "env")}
    return scrubber.for_log(settings) | ({"env": names} if names else {}), digest(settings)


def _portable(value: Any) -> Any:
    """Removes what differs between two users of one agent: folders, and credentials in URLs."""
    if isinstance(value, dict):
        return {key: _portable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_portable, value))
    if isinstance(value, str):
        is_path = _PATH.fullmatch(value)
        return re.split(r"[/\\]", value)[-1] if is_path else _URL_CREDENTIALS.sub("", value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def last_part(path: str) -> str:
    """The last part of a path from any operating system."""
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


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

"""What the rows of a tide store mean. Any cell may be of any type."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from scoreledger.judge.protocol import Ending
from scoreledger.ledger.events import EpisodeImported, Point, Usage
from scoreledger.ledger.spec import EpisodeSpec, Limits
from scoreledger.runner.agents.secrets import Scrubber
from scoreledger.runner.canonical_json import digest, plain_json
from scoreledger.runner.foreign_json import (
    as_amount,
    as_count,
    as_name,
    as_number,
    as_time,
    parse,
    part,
)
from scoreledger.runner.harbor.results import Phase, Raised, ending_for
from scoreledger.runner.harbor.rewards import named_rewards
from scoreledger.runner.importing import trials
from scoreledger.runner.importing.trials import Result, Trial
from scoreledger.runner.traces.trial import exception_entry

_TEXT_FIELDS = {"agent", "model", "stream", "error"}
_NUMBER_FIELDS = {
    *("attempt", "position", "budget", "budget_time_h"),
    *("budget_max_submissions", "budget_max_tokens", "budget_max_cost_usd", "used_n_submissions"),
    *(f"used_{name}" for name in (*Usage.__struct_fields__, "n_total_tokens")),
}
# Of an exception tide keeps only the message.
_ERRORS: list[tuple[str, str, Phase]] = [
    (r"Agent execution timed out", "AgentTimeoutError", "agent"),
    (r"agent command exited|Command failed \(exit", "NonZeroAgentExitCodeError", "agent"),
    (r"Agent setup timed out", "AgentSetupTimeoutError", "agent_setup"),
    (r"Environment start timed out", "EnvironmentStartTimeoutError", "environment"),
    (r"Docker compose|local runs need|.* does not follow the template", "Error", "environment"),
    (r"Verifier execution timed out", "VerifierTimeoutError", "verifier"),
    (r"No reward file", "RewardFileNotFoundError", "verifier"),
    (r"", "Error", "agent"),
]


class Row(NamedTuple):
    key: object
    task: object
    tags: object
    rewards: object
    uri: object
    created_at: object


def finished_trial(
    row: Row, scrubber: Scrubber, points: Callable[[], Sequence[Point]], *, has_points: bool
) -> Trial:
    try:
        tags, rewards = _tags(row, scrubber), _object(row.rewards, "rewards")
        spec = _spec(row, tags)
    except ValueError as error:
        return _unreadable(_spec(row, {}), str(error))
    raised = _raised(tags.get("error"))
    ending = ending_for(raised) if raised else Ending("completed")
    result = Result(
        ending=trials.with_rewards(ending, named_rewards(rewards)),
        usage=trials.usage_in(tags, "used_"),
        was_verified=bool(rewards),
        points=points,
        entries=(lambda: [exception_entry(raised, None)]) if raised else None,
    )
    finished_at = as_time(row.created_at)
    source = EpisodeImported(
        tool="tide",
        trial=spec.key or "",
        trial_id=digest([str(row.key), finished_at])[:32],  # another store may have the same key
        finished_at=finished_at,
        has_result=True,
        result_digest=result.digest(),
    )
    if has_points or "used_n_submissions" in tags or str(row.uri).startswith("local:"):
        spec = replace(spec, rules=trials.OPEN_ENDED)
    return Trial(source=source, spec=spec, agent_config={}, result=result)


def cut_off_trial(first_point: Row, scrubber: Scrubber) -> Trial:
    try:
        tags = {name: value for name, value in _tags(first_point, scrubber).items() if name != "t"}
        spec = _spec(first_point, tags)
    except ValueError:
        spec = _spec(first_point, {})
    return _unreadable(spec, "the store has its trace, but no result")


def points_in(tags_and_rewards: Iterable[tuple[object, object]]) -> list[Point]:
    points: list[Point] = []
    for tags, rewards in tags_and_rewards:
        t = as_amount(_field(tags, "t"))
        # One that cannot be read was still a submission, so it keeps its place.
        before = points[-1][0] if points else 0.0
        points.append((before if t is None else t, as_number(_field(rewards, "score"))))
    return points


def _tags(row: Row, scrubber: Scrubber) -> dict[str, Any]:
    return part(scrubber.for_log(scrubber.settings(_object(row.tags, "tags"))))


def _spec(row: Row, tags: dict[str, Any]) -> EpisodeSpec:
    name, agent = as_name(str(row.task).rstrip("/")) or "unknown", as_name(tags.get("agent"))
    uri = str(row.uri)
    hours = as_amount(tags.get("budget_time_h", tags.get("budget"))) or 0.0
    own = {tag: value for tag, value in tags.items() if not _has_a_field(tag, value)}
    spec = EpisodeSpec(
        id="",
        task=name,
        task_digest=digest(name),
        agent=agent or "unknown",
        agent_digest=digest({"name": agent}),
        model=as_name(tags.get("model")),
        attempt=as_count(tags.get("attempt")) or 0,
        tags=plain_json(own, "its tags"),
        key=as_name(row.key),
        limits=Limits(
            round(hours * 3600, 6),
            as_count(tags.get("budget_max_submissions")),
            as_count(tags.get("budget_max_tokens")),
            as_amount(tags.get("budget_max_cost_usd")),
        ),
        executor="tide",
        isolation="none" if uri.startswith("local:") else "unknown",
        evidence="imported",
        stream=as_name(tags.get("stream")),
        position=as_count(tags.get("position")),
        agent_ref="",
    )
    return trials.as_fake(spec) if uri.startswith("fake:") else spec


def _has_a_field(tag: str, value: object) -> bool:
    if value is None:
        return tag in _TEXT_FIELDS | _NUMBER_FIELDS
    if tag in _TEXT_FIELDS:
        return as_name(value) is not None
    return tag in _NUMBER_FIELDS and as_amount(value) is not None


def _unreadable(spec: EpisodeSpec, why: str) -> Trial:
    source = EpisodeImported(tool="tide", trial=spec.key or "", has_result=False)
    return Trial(source=source, spec=spec, agent_config={}, result=None, why_unreadable=why)


def _raised(error: object) -> Raised | None:
    if not error:
        return None
    message = str(error)
    _, kind, phase = next(one for one in _ERRORS if re.match(one[0], message))
    return Raised(kind, message, phase)


def _object(text: object, column: str) -> dict[str, Any]:
    try:
        value = parse(text.decode(errors="replace") if isinstance(text, bytes) else str(text))
    except ValueError as error:
        raise ValueError(f"its {column} are not JSON: {error}") from error
    if not isinstance(value, dict):
        raise ValueError(f"its {column} are not a JSON object")
    return value


def _field(text: object, name: str) -> object:
    try:
        return _object(text, name).get(name)
    except ValueError:
        return None

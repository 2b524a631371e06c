"""Reads a tide store, and never writes to it. Any cell may be of any type.

Give `results.sqlite` or its folder. The tags `agent`, `model`, `attempt`, `stream` and `position`
become those fields, and without the first, the agent is `unknown`. `budget_*` and `used_*` become
limits and usage, `error` a cause, and trace rows submissions. A `fake://` result gets `(fake)`
after its agent's name.
"""

import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from scoreledger.errors import InputError
from scoreledger.foreign_json import (
    as_amount,
    as_count,
    as_name,
    as_number,
    as_time,
    parse,
    part,
)
from scoreledger.judge.protocol import Ending
from scoreledger.ledger.canonical_json import digest, plain_json
from scoreledger.ledger.episode_spec import EpisodeSpec, Limits
from scoreledger.ledger.events import EpisodeImported, Point, Usage
from scoreledger.runner.agents.secrets import Scrubber
from scoreledger.runner.exchange.foreign_job import (
    OPEN_ENDED,
    ForeignJob,
    ForeignResult,
    ForeignTrial,
    as_fake,
    names_for,
    usage_in,
    with_rewards,
)
from scoreledger.runner.harbor.results import ending_for, named_rewards
from scoreledger.runner.traces.entries import exception_entry
from scoreledger.runner.traces.result_exceptions import Phase, TrialException

_TEXT_FIELDS = {"agent", "model", "stream", "error"}
_NUMBER_FIELDS = {
    *("attempt", "position", "budget", "budget_time_h"),
    *("budget_max_submissions", "budget_max_tokens", "budget_max_cost_usd", "used_n_submissions"),
    *(f"used_{name}" for name in (*Usage.__struct_fields__, "n_total_tokens")),
}
# tide keeps only an exception's message, so its type and phase are inferred from that.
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
_COLUMNS = "task, tags, rewards, uri, created_at"
_EPISODES = f"SELECT key, {_COLUMNS} FROM results WHERE kind = 'episode' ORDER BY created_at, key"
# tide writes an episode's row last, so these are the traces of episodes that were cut off.
_ORPHANS = f"""
    SELECT substr(key, 1, length(key) - 3) AS episode, {_COLUMNS} FROM results AS point
    WHERE key GLOB '*#t0' AND kind = 'trace'
    AND NOT EXISTS (SELECT 1 FROM results WHERE key = substr(point.key, 1, length(point.key) - 3))
"""
_POINTS = """
    SELECT tags, rewards FROM results
    WHERE key >= :key || '#t0' AND key < :key || '#t:' AND +kind = 'trace'
    AND substr(key, length(:key) + 3) NOT GLOB '*[^0-9]*' ORDER BY length(key), key
"""
_FIRST_POINT = "SELECT 1 FROM results WHERE key = ? || '#t0'"
_STORED_COLUMNS = "SELECT name, pk FROM pragma_table_info('results')"  # none that is computed
_WAL_VERSION_AT = 18  # in the file's header


class Row(NamedTuple):
    key: object
    task: object
    tags: object
    rewards: object
    uri: object
    created_at: object


@contextmanager
def open_store(path: Path) -> Iterator[ForeignJob]:
    """Its trials' points can be read until the block ends."""
    try:
        with closing(sqlite3.connect(_read_only_uri(path), uri=True)) as store:
            store.text_factory = partial(bytes.decode, errors="replace")
            _check_table(store)
            found = list(_trials(store))
            named = path.parent if path.stem == "results" else path.with_suffix("")
            names = names_for(as_name(named.name) or "tide", named.parent)
            yield ForeignJob(
                names=names, key="tide", has_id=True, numbers_attempts=True, trials=found
            )
    # SQLite's complaint may quote a damaged schema, and then be no UTF-8 itself.
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise InputError(
            f"cannot read {path} as a tide store ({error}): name a results.sqlite that tide wrote, "
            "and keep any -wal file beside it"
        ) from error


def _read_only_uri(path: Path) -> str:
    try:
        with path.open("rb") as file:
            is_wal = file.read(_WAL_VERSION_AT + 1)[_WAL_VERSION_AT:] == b"\2"
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    # Even a reader would create the WAL's files, and fail where the folder is read-only.
    is_at_rest = is_wal and not Path(f"{path}-wal").exists()
    return f"{path.as_uri()}?{'immutable=1' if is_at_rest else 'mode=ro'}"


def _check_table(store: sqlite3.Connection) -> None:
    """A view could run for ever, and with no index each episode would cost a full scan."""
    places_in_key = dict(store.execute(_STORED_COLUMNS))
    if places_in_key.get("key") != 1 or not places_in_key.keys() >= {"kind", *Row._fields}:
        raise sqlite3.DatabaseError("it has no table `results` with tide's columns and primary key")


def _trials(store: sqlite3.Connection) -> Iterator[ForeignTrial]:
    scrubber = Scrubber()
    for row in map(Row._make, store.execute(_EPISODES)):
        has_points = store.execute(_FIRST_POINT, [row.key]).fetchone() is not None
        yield finished_trial(row, scrubber, partial(_points, store, row.key), has_points=has_points)
    for row in map(Row._make, store.execute(_ORPHANS)):
        yield _interrupted_trial(row, scrubber)


def finished_trial(
    row: Row, scrubber: Scrubber, points: Callable[[], Sequence[Point]], *, has_points: bool
) -> ForeignTrial:
    try:
        tags, rewards = _tags(row, scrubber), _object(row.rewards, "rewards")
        spec = _spec(row, tags)
    except ValueError as error:
        return _unreadable(_spec(row, {}), str(error))
    raised = _exception_in(tags.get("error"))
    ending = ending_for(raised) if raised else Ending("completed")
    result = ForeignResult(
        ending=with_rewards(ending, named_rewards(rewards)),
        usage=usage_in(tags, "used_"),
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
        spec = replace(spec, rules=OPEN_ENDED)
    return ForeignTrial(source=source, spec=spec, agent_config={}, result=result)


def _interrupted_trial(first_point: Row, scrubber: Scrubber) -> ForeignTrial:
    try:
        tags = {name: value for name, value in _tags(first_point, scrubber).items() if name != "t"}
        spec = _spec(first_point, tags)
    except ValueError:
        spec = _spec(first_point, {})
    return _unreadable(spec, "the store has its trace, but no result")


def _points(store: sqlite3.Connection, key: object) -> list[Point]:
    points: list[Point] = []
    for tags, rewards in store.execute(_POINTS, {"key": key}):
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
    return as_fake(spec) if uri.startswith("fake:") else spec


def _has_a_field(tag: str, value: object) -> bool:
    if value is None:
        return tag in _TEXT_FIELDS | _NUMBER_FIELDS
    if tag in _TEXT_FIELDS:
        return as_name(value) is not None
    return tag in _NUMBER_FIELDS and as_amount(value) is not None


def _unreadable(spec: EpisodeSpec, why: str) -> ForeignTrial:
    source = EpisodeImported(tool="tide", trial=spec.key or "", has_result=False)
    return ForeignTrial(source=source, spec=spec, agent_config={}, result=None, why_unreadable=why)


def _exception_in(error: object) -> TrialException | None:
    if not error:
        return None
    message = str(error)
    _, kind, phase = next(one for one in _ERRORS if re.match(one[0], message))
    return TrialException(kind, message, phase)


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

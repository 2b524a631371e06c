"""Reads a tide store, and never writes to it."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from scoreledger.judge.protocol import Ending
from scoreledger.ledger.errors import InputError
from scoreledger.ledger.events import EpisodeImported, Point, Usage
from scoreledger.ledger.spec import EpisodeSpec, Limits
from scoreledger.runner.agent.secrets import Scrubber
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
from scoreledger.runner.identity import digest, plain_json
from scoreledger.runner.importing import trials
from scoreledger.runner.importing.trials import ForeignJob, Result, Trial
from scoreledger.runner.traces.trial import exception_entry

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
_WAL_VERSION_AT = 18  # in the file's header


@contextmanager
def open_store(path: Path) -> Iterator[ForeignJob]:
    """Its trials' points can be read until the block ends."""
    try:
        with closing(sqlite3.connect(_read_only_uri(path), uri=True)) as store:
            store.text_factory = partial(bytes.decode, errors="replace")
            reader = _Reader(store)
            found = [reader.trial(*row) for row in store.execute(_EPISODES)]
            found += [reader.orphan(*row) for row in store.execute(_ORPHANS)]
            name = as_name(path.parent.name if path.stem == "results" else path.stem) or "tide"
            yield ForeignJob(
                name=name, key="tide", has_id=True, numbers_attempts=True, trials=found
            )
    except sqlite3.Error as error:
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


class _Reader:
    def __init__(self, store: sqlite3.Connection) -> None:
        self._store = store
        self._scrubber = Scrubber()

    def trial(
        self, key: str, task: object, tags: object, rewards: object, uri: object, at: object
    ) -> Trial:
        try:
            labels, given = self._labels(tags), _object(rewards, "rewards")
            spec = _spec(key, task, labels, str(uri))
        except ValueError as error:
            return _unreadable(_spec(key, task, {}, str(uri)), str(error))
        raised = _raised(labels.get("error"))
        ending = ending_for(raised) if raised else Ending("completed")
        result = Result(
            ending=trials.with_rewards(ending, named_rewards(given)),
            usage=trials.usage_in(labels, "used_"),
            was_verified=bool(given),
            points=partial(self._points, key),
            entries=(lambda: [exception_entry(raised, None)]) if raised else None,
        )
        source = EpisodeImported(
            tool="tide",
            trial=spec.key or "",
            trial_id=digest([str(key), as_time(at)])[:32],  # another store may have the same key
            finished_at=as_time(at),
            has_result=True,
            result_digest=result.digest(),
        )
        has_points = self._store.execute("SELECT 1 FROM results WHERE key = ?", [f"{key}#t0"])
        if has_points.fetchone() or "used_n_submissions" in labels or str(uri).startswith("local:"):
            spec = replace(spec, rules=trials.OPEN_ENDED)
        return Trial(source=source, spec=spec, agent_config={}, result=result)

    def orphan(
        self, key: str, task: object, tags: object, _: object, uri: object, __: object
    ) -> Trial:
        try:
            labels = {name: value for name, value in self._labels(tags).items() if name != "t"}
            spec = _spec(key, task, labels, str(uri))
        except ValueError:
            spec = _spec(key, task, {}, str(uri))
        return _unreadable(spec, "the store has its trace, but no result")

    def _labels(self, tags: object) -> dict[str, Any]:
        return part(self._scrubber.settings(_object(tags, "tags")))

    def _points(self, key: str) -> list[Point]:
        points: list[Point] = []
        for tags, rewards in self._store.execute(_POINTS, {"key": key}):
            t = as_number(_field(tags, "t"))
            # One that cannot be read was still a submission, so it keeps its place.
            before = points[-1][0] if points else 0.0
            points.append((before if t is None else t, as_number(_field(rewards, "score"))))
        return points


def _spec(key: object, task: object, tags: dict[str, Any], uri: str) -> EpisodeSpec:
    name, agent = as_name(str(task).rstrip("/")) or "unknown", as_name(tags.get("agent"))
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
        key=as_name(key),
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

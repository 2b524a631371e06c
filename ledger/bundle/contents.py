"""What a bundle holds: its members, its bundle.json, and the episodes that it must show."""

import re
from collections.abc import Collection, Iterable, Mapping, Set
from typing import Annotated

import msgspec
from msgspec import Meta

from scoreledger.errors import InputError, UpgradeNeededError
from scoreledger.ledger import events as ev
from scoreledger.ledger.episode_spec import EpisodeSpec, Fields
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.records import Head, Record

FORMAT = 2

CONTENTS = "bundle.json"
EVENTS = "events.jsonl"
CHECKPOINT = "checkpoint"
BLOBS = "blobs/"
PROJECTIONS = "projections/"
PROJECTION_NAME = re.compile(r"[a-z0-9][a-z0-9_ -]{0,63}")

MAX_BLOBS = 1_000_000
MAX_CONTENTS_BYTES = 64 * 2**20
MAX_CHECKPOINT_BYTES = 2**16
MAX_LINE_BYTES = 2**20
MAX_PROJECTIONS = 100
MAX_PROJECTION_BYTES = 2**16

type _Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
type _Path = Annotated[list[bytes], Meta(max_length=128)]


class Inclusion(Fields, frozen=True):
    """Where a chain's last event stands in the log."""

    position: _Count
    path: _Path


class Stage(Fields, frozen=True):
    """The log at a checkpoint that outsiders may hold."""

    size: _Count
    heads: dict[str, Head]  # if it has a fourth line: those that changed since the stage before
    consistency: _Path
    path: _Path = []  # of the checkpoint's last leaf, which binds the heads


class Excerpt(Fields, frozen=True):
    sweeps: list[str]
    episodes: list[str]
    stages: list[Stage]
    inclusions: dict[str, Inclusion]
    registration: str | None = None  # the sweep whose plan it shows, with none of its episodes
    heads: list[dict[str, Head]] = []  # those of each `checkpoint` event that has any


class Contents(Fields, frozen=True):
    format: int
    excerpt: Excerpt | None  # None for a whole lab
    backup: bool = False


class _Version(msgspec.Struct):
    format: int


def decode_contents(data: bytes) -> Contents:
    try:
        if not 1 <= (version := msgspec.json.decode(data, type=_Version).format) <= FORMAT:
            raise UpgradeNeededError(
                f"the bundle is in format {version}, and this release reads up to {FORMAT}: "
                "upgrade scoreledger"
            )
        return msgspec.json.decode(data, type=Contents)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the bundle's {CONTENTS} is damaged ({error}): get a new copy") from error


def projection_member(name: str) -> str:
    return f"{PROJECTIONS}{name}.sql"


def planned_specs(state: LabState) -> dict[str, EpisodeSpec]:
    """Every episode whose plan is shown, also those that a bundle does not hold."""
    return {id_: spec for sweep in state.sweeps.values() for id_, spec in sweep.specs.items()}


def other_attempts(state: LabState, episodes: Collection[str]) -> list[str]:
    """Those at the same things as `episodes`, in any sweep and under any tags."""
    specs = planned_specs(state)
    tried = {specs[id_].conditions() for id_ in episodes}
    return [
        id_ for id_, spec in specs.items() if id_ not in episodes and spec.conditions() in tried
    ]


def required_episodes(state: LabState, sweeps: Iterable[str], episodes: Iterable[str]) -> set[str]:
    """A sweep comes with all attempts at what it ran, and an episode with all it builds on."""
    of_sweeps = {id_ for sweep_id in sweeps for id_ in state.sweeps[sweep_id].specs}
    waiting = [*of_sweeps, *(other_attempts(state, of_sweeps) if of_sweeps else ()), *episodes]
    specs: Mapping[str, EpisodeSpec] = state.specs if state.held is None else planned_specs(state)
    needed = set[str]()
    while waiting:
        if (id_ := waiting.pop()) in specs and id_ not in needed:
            needed.add(id_)
            waiting.append(specs[id_].source or "")
    return needed


class Disclosure:
    """Which bodies a bundle of some episodes shows, of the lab's chain and the sweeps'.

    The `registration` is a sweep whose own chain is shown too.
    """

    def __init__(
        self, state: LabState, episodes: Collection[str], registration: str | None
    ) -> None:
        self.episodes = episodes
        self._registration = registration and ev.sweep_chain(registration)
        self._conditions = {
            state.sweeps[sweep_id].specs[id_].conditions()
            for id_ in episodes
            for sweep_id in state.episodes[id_].sweep_ids
        }
        self._is_ours: dict[str, bool] = {}  # by label, so that one plan of a series is decoded

    def shows_plan(self, record: Record) -> bool:
        if (label := record.envelope.series) is None or record.envelope.chain == self._registration:
            return True
        if label not in self._is_ours:
            body = record.event().body
            assert isinstance(body, ev.SweepEpisode)
            self._is_ours[label] = body.spec.conditions() in self._conditions
        return self._is_ours[label]

    def shows(self, event: ev.Event, shown: LabState, met: Set[str]) -> bool:
        """For a redaction, or an event of a sweep that is no plan.

        `shown` has only the plans that are shown. `met` are the redacted refs that the episodes
        name, so that the bundle must account for them.
        """
        if isinstance(body := event.body, ev.Redaction):
            return any(id_ in self.episodes for id_ in body.episodes) or not met.isdisjoint(
                body.refs
            )
        sweep = shown.sweeps[event.chain.removeprefix("sweep.")]
        if isinstance(body, ev.SweepDetached) and sweep.withheld:
            return False  # it names tasks
        return bool(sweep.specs) or sweep.is_format_1 or event.chain == self._registration


def may_reveal_hidden_data(event: ev.Event, state: LabState) -> bool:
    """Whether it has a scorer's notes that no agent saw. A traceback quotes source and values."""
    if "notes_ref" not in ev.PAYLOAD_FIELDS[event.type] or not event.payloads:
        return False
    task = state.scored_by(event)
    if not (task.hidden_tree and task.rules):
        return False
    notes = msgspec.json.decode(*event.payloads.values(), type=ev.Notes)
    if task.rules.final_scorer and isinstance(event.body, ev.EpisodeGraded | ev.RegradeGraded):
        return event.body.submission is not None and notes != ev.Notes()
    is_unseen = notes.reason and isinstance(event.body, ev.RegradeVerdict | ev.RegradeGraded)
    return task.rules.has_hidden_data and bool(is_unseen or notes.detail or notes.diagnostics)

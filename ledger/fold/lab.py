"""The fold of a whole log, or of a bundle's part of one."""

import sys
from collections.abc import Callable, Container, Iterable, Iterator, MutableMapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from scoreledger.errors import VerificationError
from scoreledger.ledger import events as ev
from scoreledger.ledger.episode_spec import EpisodeSpec, Place
from scoreledger.ledger.fold.episodes import Episode
from scoreledger.ledger.fold.require import require
from scoreledger.ledger.fold.sweeps import Sweep
from scoreledger.ledger.fold.tries import LoggedSnapshot, Try

_LAB_BODIES = (
    *(ev.LabCreated, ev.CheckpointLogged, ev.Receipt, ev.KeyRotated),
    *(ev.Reveal, ev.Redaction, ev.SweepRepeated, ev.SeriesKey, ev.SeriesProofs),
)
_SWEEP_BODIES = (
    *(ev.SweepPlanned, ev.SweepEpisode, ev.SweepRegistered, ev.SweepDetached),
    *(ev.SweepCapped, ev.SweepPaused, ev.SweepSealed),
)
# Where each type belongs. The tables go by type, so one in the wrong chain would escape the rules.
_CHAIN_KINDS = {body.TYPE: "lab" for body in _LAB_BODIES} | {
    body.TYPE: "sweep." for body in _SWEEP_BODIES
}
_OPENINGS = (ev.EpisodeStarted, ev.EpisodeResumed)
# The types that can change an episode's standing.
_MILESTONES = {ev.Retry.TYPE, *(name for name in ev.BODY_TYPES if name.startswith("episode."))}
_CHARGES = (ev.UsageReported, ev.ModelRequest, ev.ModelReply)
# The events of an episode that concern more than that episode.
_OF_THE_LAB_TOO = {*_OPENINGS, *_CHARGES, ev.EpisodeImported, ev.Regrade, ev.SnapshotsDropped}
_INLINE_FIELDS = {
    name: [field for field in fields if field in ev.ALWAYS_INLINE]
    for name, fields in ev.PAYLOAD_FIELDS.items()
}
_UNIQUE_SPEC_FIELDS = ("id", "attempt", "key", "position", "predecessor", "fork")
_REPEATED_SPEC_FIELDS = [
    name for name in EpisodeSpec.__struct_fields__ if name not in _UNIQUE_SPEC_FIELDS
]


class SubmissionSource(NamedTuple):
    """A try whose submissions an episode has: all of them, or those numbered under `below`."""

    episode_id: str
    try_number: int
    below: int | None


@dataclass(slots=True, repr=False)  # asyncio.run formats its result, which would take gigabytes
class LabState:
    """A saved one loads each `MutableMapping` as it is read, so a pass over one is slow."""

    held: Container[str] | None = None  # the episodes that a partial bundle holds
    withheld: int = 0  # how many plans of episodes a partial bundle does not show
    sweeps: MutableMapping[str, Sweep] = field(default_factory=dict)
    plan_order: dict[str, None] = field(default_factory=dict)  # sweeps, as last asked for
    capped_names: set[str] = field(default_factory=set)  # of sweeps
    registered: dict[str, list[str]] = field(default_factory=dict)  # sweeps, by name
    task_versions: MutableMapping[str, set[str]] = field(default_factory=dict)  # digests, by name
    task_digests: MutableMapping[str, None] = field(default_factory=dict)  # also of regrades
    episodes: MutableMapping[str, Episode] = field(default_factory=dict)
    unsealed: dict[str, None] = field(default_factory=dict)  # episodes whose last try is not over
    specs: MutableMapping[str, EpisodeSpec] = field(default_factory=dict)  # see `accepts`
    fork_points: dict[Place, bool] = field(default_factory=dict)  # whether a fork has started there
    series_key: bytes | None = None
    proofs: MutableMapping[str, bytes] = field(default_factory=dict)  # of episodes' first plans
    reanchored_at: list[float] = field(default_factory=list)
    receipts: dict[str, int] = field(default_factory=dict)  # by hash: the index in the lab's chain
    redacted: dict[str, ev.Redaction] = field(default_factory=dict)  # by ref
    redactions: list[ev.Redaction] = field(default_factory=list)
    revealed: dict[str, float] = field(default_factory=dict)  # by hidden tree: when
    # The places of events that lack a payload, by its ref and the hidden tree that it may quote.
    lost: dict[tuple[str, str | None], str] = field(default_factory=dict)
    # What `sweep_groups` last gave, and the sweeps that it has to look at again.
    known_groups: list[Any] = field(default_factory=list, compare=False)
    to_regroup: set[str] = field(default_factory=set, compare=False)
    _interned: dict[object, Any] = field(default_factory=dict, compare=False)

    def apply(self, event: ev.Event) -> None:
        kind, dot, name = event.chain.partition(".")
        belongs = kind + dot == _CHAIN_KINDS.get(event.type, "episode.")
        require(belongs, event, "it belongs in another chain")
        if kind == "episode":
            self._apply_to_episode(name, event)
        elif kind == "sweep":
            self._apply_to_sweep(name, event)
        else:
            self._apply_to_lab(event)

    def count_withheld_plan(self, chain: str) -> None:
        self.withheld += 1
        if sweep := self.sweeps.get(sweep_id := chain.removeprefix("sweep.")):
            sweep.withheld += 1
            self.to_regroup.add(sweep_id)

    def finish(self, is_withheld: Callable[[str], bool]) -> None:
        """For the log's end, since a redaction comes after what it removes."""
        for (ref, hidden_tree), place in self.lost.items():
            if ref not in self.redacted and not (hidden_tree and is_withheld(hidden_tree)):
                raise VerificationError(f"{place} has lost a payload that no redaction names")

    def scored_by(self, event: ev.Event) -> ev.TaskVersion:
        """The task whose scorer wrote the notes of the event that was applied last."""
        current = self.episodes[event.chain.removeprefix("episode.")].current
        return current.regradings[-1].start if current.regradings else current.spec

    def ran_after_reveal(self, episode: Episode) -> bool:
        tree = episode.current.spec.hidden_tree if episode.tries else None
        return tree is not None and episode.opened_at > self.revealed.get(tree, float("inf"))

    def unsettled(self, sweep: Sweep) -> list[str]:
        """The episodes for which this sweep still has work."""
        if sweep.is_sealed or all(one.is_settled for one in sweep.standings):
            return []
        return [id_ for id_ in sweep.specs if not self.episodes[id_].is_settled(sweep.plan.retry)]

    def started(self, episode_ids: Iterable[str]) -> list[str]:
        return [id_ for id_ in episode_ids if id_ in self.episodes and self.episodes[id_].tries]

    def accepts(self, spec: EpisodeSpec) -> bool:
        """An episode is as it was first planned, unless it is an import that awaits its result."""
        known = self.specs.get(spec.id)
        return known is None or self._is_provisional(spec) or known.is_like(spec)

    def _is_provisional(self, spec: EpisodeSpec) -> bool:
        are_imported = spec.evidence == self.specs[spec.id].evidence == "imported"
        return are_imported and not self.episodes[spec.id].tries

    def origins(self, spec: EpisodeSpec) -> list[ev.Origin]:
        """What a fork or a stream's step may start from. The last is the latest."""
        source = self.episodes.get(spec.source or "", Episode())
        if (fork := spec.fork) and fork.index in source.dropped:
            return []
        found = (one.fork_origin(fork.index) if fork else one.step_origin() for one in source.tries)
        return [origin for origin in found if origin]

    def droppable(self, episode_id: str, *, heeds_plans: bool = True) -> list[LoggedSnapshot]:
        """A finished episode's snapshots from which nothing continues, and which it still has.

        A try's last is for regrades, exports and a stream's next step. A fork at a model call
        begins with the one from which the try had last resumed. Without `heeds_plans`, only forks
        that have started count.
        """
        episode = self.episodes[episode_id]
        kept = {*episode.dropped, *(index for one in episode.tries for index in one.resumed_from)}

        def is_needed(index: int) -> bool:
            has_started = self.fork_points.get(Place(episode_id, index))
            return index in kept or has_started or (heeds_plans and has_started is not None)

        tries = episode.tries if episode.is_sealed else ()
        earlier = (taken for one in tries for taken in one.snapshots[:-1])
        return [taken for taken in earlier if not is_needed(taken.chain_index)]

    def resumable(self) -> list[str]:
        """The episodes that have begun, and would continue from what they have logged."""
        return [
            id_
            for id_ in self.unsealed
            if self.episodes[id_].status in ("running", "interrupted")
            and self.specs[id_].evidence != "imported"
        ]

    def submission_sources(
        self, episode_id: str, try_number: int = -1
    ) -> Iterator[SubmissionSource]:
        """That try, and for a fork each try that it descends from, the nearest first."""
        current, below = self.episodes[episode_id].tries[try_number], None
        while True:
            yield SubmissionSource(current.spec.id, current.start.try_number, below)
            if not ((fork := current.spec.fork) and (origin := current.start.origin)):
                return
            below = origin.submissions if below is None else min(below, origin.submissions)
            current = self.try_at(fork)

    def try_at(self, place: Place) -> Try:
        tries = self.episodes[place.episode].tries
        return next(one for one in reversed(tries) if one.start_index <= place.index)

    def _apply_to_episode(self, episode_id: str, event: ev.Event) -> None:
        require(episode_id in self.episodes, event, "an episode is planned before it runs")
        episode, body = self.episodes[episode_id], event.body
        if is_milestone := event.type in _MILESTONES:
            self._tally(episode, -1)
        if type(body) in _OF_THE_LAB_TOO:
            self._apply_with_lab(episode_id, event)
        else:
            episode.apply(event)
        if is_milestone:
            self._tally(episode, 1)
            if episode.is_sealed:
                self.unsealed.pop(episode_id, None)
            elif episode.tries:
                self.unsealed[episode_id] = None
        if episode.imported:  # which of two imported trials is superseded depends on both
            self.to_regroup.update(episode.sweep_ids)
        for name in _INLINE_FIELDS[event.type]:
            if (ref := getattr(body, name)) is not None and ref not in event.payloads:
                hidden_tree = self.scored_by(event).hidden_tree if name == "notes_ref" else None
                self.lost.setdefault((ref, hidden_tree), event.place)

    def _apply_with_lab(self, episode_id: str, event: ev.Event) -> None:
        episode, body = self.episodes[episode_id], event.body
        if isinstance(body, _OPENINGS):
            self._open_epoch(episode_id, event, body)
        elif isinstance(body, _CHARGES) and episode.tries:
            self._charge(episode, event)
        else:
            if isinstance(body, ev.EpisodeImported):
                is_imported = self.specs[episode_id].evidence == "imported"
                require(is_imported, event, "its plan has another kind of evidence")
            elif isinstance(body, ev.Regrade):
                self.task_digests[body.task_digest] = None
            elif isinstance(body, ev.SnapshotsDropped):
                # A plan that was signed after this event may land before it.
                may_go = {one.chain_index for one in self.droppable(episode_id, heeds_plans=False)}
                rule = "only a snapshot from which nothing continues is dropped"
                require(len(may_go.intersection(body.indexes)) == len(body.indexes), event, rule)
            episode.apply(event)

    def _tally(self, episode: Episode, change: int) -> None:
        for sweep_id in episode.sweep_ids:
            self.sweeps[sweep_id].tally(episode, change)

    def _charge(self, episode: Episode, event: ev.Event) -> None:
        before = episode.current.usage.cost_usd or 0.0
        episode.apply(event)
        added = (episode.current.usage.cost_usd or 0.0) - before
        episode.spent_usd += added
        for sweep_id in episode.sweep_ids:
            self.sweeps[sweep_id].spent_usd += added

    def _open_epoch(
        self, episode_id: str, event: ev.Event, body: ev.EpisodeStarted | ev.EpisodeResumed
    ) -> None:
        episode, sweep = self.episodes[episode_id], self.sweeps.get(body.sweep, Sweep())
        require(sweep.is_planned and episode_id in sweep.specs, event, "not as planned")
        if isinstance(body, ev.EpisodeStarted):
            as_planned = (sweep.specs[episode_id], sweep.plan.retry) == (body.spec, body.retry)
            require(as_planned, event, "not as planned")
            inherits = body.origin in (self.origins(body.spec) if body.spec.source else [None])
            require(inherits, event, "it inherits only what its source had")
            is_logged = body.receipt is None or body.receipt in self.receipts
            require(is_logged, event, "it names only a receipt that came before it")
            if body.spec.fork:
                self.fork_points[body.spec.fork] = True
            if self._is_provisional(body.spec):
                self.specs[episode_id] = sweep.specs[episode_id]
            # The plan's equal copies are kept, to save memory.
            kept = replace(body, spec=sweep.specs[episode_id], retry=sweep.plan.retry)
            event = replace(event, body=kept)
        episode.apply(event)
        sweep.pause = None

    def _apply_to_sweep(self, sweep_id: str, event: ev.Event) -> None:
        sweep = self.sweeps.setdefault(sweep_id, Sweep())
        self.to_regroup.add(sweep_id)
        if isinstance(event.body, ev.SweepEpisode):
            spec = self._intern(event.body.spec)
            event = replace(event, body=ev.SweepEpisode(spec, event.body.proof))
        sweep.apply(event)
        match event.body:
            case ev.SweepPlanned():
                self.plan_order[sweep_id] = None
            case ev.SweepEpisode(spec=spec, proof=proof) if (
                self.held is None or spec.id in self.held
            ):
                self.task_versions.setdefault(spec.task, set()).add(spec.task_digest)
                self.task_digests[spec.task_digest] = None
                require(self.accepts(spec), event, "an id stands for one episode")
                if spec.fork:
                    self.fork_points.setdefault(spec.fork, False)
                if proof and spec.id not in self.specs:
                    self.proofs[spec.id] = self._interned.setdefault(proof, proof)
                if spec.id not in self.specs or self._is_provisional(spec):
                    self.specs[spec.id] = spec
                first = Episode(planned_at=event.time, plan_rank=len(self.episodes))
                episode = self.episodes.setdefault(spec.id, first)
                episode.sweep_ids += (sys.intern(sweep_id),)
                sweep.spent_usd += episode.spent_usd
                sweep.tally(episode, 1)
            case ev.SweepCapped():
                self.capped_names.add(sweep.plan.name)
            case ev.SweepRegistered():
                self.registered.setdefault(sweep.plan.name, []).append(sweep_id)
            case ev.SweepSealed():
                for id_ in filter(self.episodes.__contains__, sweep.specs):
                    require(
                        any(one.seal for one in self.episodes[id_].tries),
                        event,
                        f"its episode {id_} (attempt {self.specs[id_].attempt}) has no result: "
                        "it was removed, cut short or left unreported",
                    )

    def _apply_to_lab(self, event: ev.Event) -> None:
        match body := event.body:
            case ev.CheckpointLogged(reanchored=True):
                self.reanchored_at.append(event.time)
            case ev.Receipt():
                self.receipts[event.hash] = event.index
            case ev.Redaction():
                self.redactions.append(body)
                self.redacted.update(dict.fromkeys(body.refs, body))
            case ev.Reveal():
                self.revealed = dict.fromkeys(body.trees, event.time) | self.revealed
            case ev.SeriesKey():
                require(self.series_key is None, event, "a lab has one key for its series")
                self.series_key = body.public_key
            case ev.SweepRepeated() if self.held is None or body.sweep in self.sweeps:
                require(body.sweep in self.plan_order, event, "only a logged plan is repeated")
                self.plan_order[body.sweep] = self.plan_order.pop(body.sweep)
                self.to_regroup.add(body.sweep)
            case ev.LabCreated():
                require(event.index == 0, event, "a lab is created once")

    def _intern(self, spec: EpisodeSpec) -> EpisodeSpec:
        """Keeps one copy of each value that specs repeat. They would be most of a fold's memory."""
        fields = {}
        for name in _REPEATED_SPEC_FIELDS:
            if (value := getattr(spec, name)) is not None:
                # A dict goes by its text, in which 1, 1.0 and true differ.
                key = msgspec.json.encode(value) if isinstance(value, dict) else value
                fields[name] = self._interned.setdefault(key, value)
        return replace(spec, **fields)

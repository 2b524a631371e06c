"""Queues the episodes of detached sweeps for the workers, and seals or pauses each sweep.

The queue is derived from the log: a judge that takes over queues everything again, and the stream
drops what it has already.
"""

import asyncio

from scoreledger.errors import StoreError
from scoreledger.judge import protocol as p
from scoreledger.judge import sweeps
from scoreledger.judge.checkpointer import Checkpointer
from scoreledger.judge.cluster.monitoring import log_event
from scoreledger.judge.writer import LogWriter
from scoreledger.ledger import events as ev
from scoreledger.ledger.end_causes import Cause
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.schedule import AT_CAP, Schedule
from scoreledger.ledger.records import Record
from scoreledger.ledger.store import work_queue

_MOST_QUEUED = 10_000
_AT_ONCE = 64
_RETRY_AFTER_SEC = 1.0
_LAST_STARTS_SEC = 1.0  # for items already taken: a start after a pause would hide it
_SWEEP_EVENTS = {one.TYPE for one in (ev.SweepDetached, ev.SweepPaused, ev.SweepSealed)}
_EPISODE_EVENTS = {
    one.TYPE
    for one in (
        *(ev.EpisodeStarted, ev.EpisodeResumed, ev.EpisodeInterrupted, ev.EpisodeSealed),
        *(ev.EpisodeCancelled, ev.EpisodeRevived),
    )
}


class _DetachedSweep:
    """The schedule of a sweep since it was last detached, kept in step with the fold."""

    def __init__(self, state: LabState, sweep_id: str) -> None:
        self.sweep_id = sweep_id
        self._episodes = episodes = state.episodes
        self._sweep = sweep = state.sweeps[sweep_id]
        assert sweep.detachment is not None
        self.number, self.detachment = sweep.detachments, sweep.detachment
        self.name = f"{sweep_id}-{self.number}"
        self.needs = {self.detachment.needs(spec) for spec in sweep.specs.values()}
        self.schedule = Schedule(
            # Those that have begun come first, since workers may be running them already.
            sorted(sweep.specs.values(), key=lambda spec: not episodes[spec.id].tries),
            sweep.plan.pacing.pause_after,
            self.detachment.concurrency or _MOST_QUEUED,
            settled={id_: cause for id_ in sweep.specs if (cause := self._settled_by(id_))},
            cancelled=[id_ for id_ in sweep.specs if episodes[id_].cancelled_at],
        )

    def hear(self, episode_id: str, sealed_by: Cause | None) -> bool:
        """Returns whether the episode belongs to this sweep."""
        if episode_id not in self._sweep.specs:
            return False
        is_cancelled = bool(self._episodes[episode_id].cancelled_at)
        self.schedule.update(episode_id, self._settled_by(episode_id), is_cancelled=is_cancelled)
        if sealed_by:
            self.schedule.count_try(sealed_by)
        return True

    def due(self, most: int) -> list[p.WorkItem]:
        plan, specs = self._sweep.plan, self._sweep.specs
        return [
            p.WorkItem(self.sweep_id, self.number, specs[id_], plan.retry, plan.pacing)
            for id_ in self.schedule.due(most)
        ]

    def _settled_by(self, episode_id: str) -> Cause | None:
        episode = self._episodes[episode_id]
        seal = episode.current.seal if episode.is_settled(self._sweep.plan.retry) else None
        return seal.cause if seal else None


class Dispatcher:
    def __init__(self, log: LogWriter, checkpointer: Checkpointer) -> None:
        self._log = log
        self._checkpointer = checkpointer
        self._detached: dict[str, _DetachedSweep] = {}
        self._queues: set[str] = set()
        self._changed = dict.fromkeys(
            id_ for id_, one in log.state.sweeps.items() if one.is_detached
        )
        self._has_changes = asyncio.Event()

    @property
    def needs(self) -> list[tuple[str, ...]]:
        """Each set of labels that a sweep with episodes left asks of a worker."""
        unfinished = (one for one in self._detached.values() if one.schedule.left)
        return sorted({labels for one in unfinished for labels in one.needs})

    @property
    def left(self) -> int:
        return sum(detached.schedule.left for detached in self._detached.values())

    def hear(self, record: Record) -> None:
        kind, name = record.envelope.type, record.envelope.chain.partition(".")[2]
        if kind in _SWEEP_EVENTS:
            self._mark_changed(name)
        elif kind in _EPISODE_EVENTS and self._detached:
            seal = record.event().body if kind == ev.EpisodeSealed.TYPE else None
            for detached in self._detached.values():
                if detached.hear(name, seal.cause if isinstance(seal, ev.EpisodeSealed) else None):
                    self._mark_changed(detached.sweep_id)

    async def work(self) -> None:
        while True:
            while not self._changed:
                self._has_changes.clear()
                await self._has_changes.wait()
            del self._changed[sweep_id := next(iter(self._changed))]
            try:
                await self._advance(sweep_id)
            except StoreError as error:
                log_event("cannot queue episodes", error, sweep=sweep_id)
                self._mark_changed(sweep_id)
                await asyncio.sleep(_RETRY_AFTER_SEC)

    def _mark_changed(self, sweep_id: str) -> None:
        self._changed[sweep_id] = None
        self._has_changes.set()

    async def _advance(self, sweep_id: str) -> None:
        if (detached := await self._follow(sweep_id)) is None:
            return
        if self._log.state.sweeps[sweep_id].has_reached_cap:
            detached.schedule.pause = AT_CAP
        if not detached.schedule.left:
            await self._seal_or_pause(detached)
        elif detached.schedule.pause:
            await work_queue.withdraw(self._log.connection, detached.name)
            await asyncio.sleep(_LAST_STARTS_SEC)
            await self._pause(detached, detached.schedule.pause)
        elif items := detached.due(_AT_ONCE):
            await asyncio.gather(*(self._enqueue(detached, item) for item in items))
            self._mark_changed(sweep_id)

    async def _follow(self, sweep_id: str) -> _DetachedSweep | None:
        """Starts or stops dispatching the sweep, according to the log."""
        sweep, connection = self._log.state.sweeps[sweep_id], self._log.connection
        await self._log.flush(ev.sweep_chain(sweep_id))
        detached = self._detached.get(sweep_id)
        if detached and not (sweep.is_detached and detached.number == sweep.detachments):
            await work_queue.withdraw(connection, detached.name)
            del self._detached[sweep_id]
            detached = None
        if detached is None and sweep.is_detached:
            self._detached[sweep_id] = detached = _DetachedSweep(self._log.state, sweep_id)
            left = detached.schedule.left
            log_event("dispatching", sweep=sweep_id, name=sweep.plan.name, episodes=left)
        needs = detached.needs if detached else ()
        for name in {*map(work_queue.queue_name, needs)} - self._queues:
            await work_queue.ensure_queue(connection, name)
            self._queues.add(name)
        return detached

    async def _enqueue(self, detached: _DetachedSweep, item: p.WorkItem) -> None:
        name = work_queue.queue_name(detached.detachment.needs(item.spec))
        await work_queue.enqueue(
            self._log.connection, name, detached.name, item.spec.id, p.encode(item)
        )
        detached.schedule.start(item.spec.id)

    async def _seal_or_pause(self, detached: _DetachedSweep) -> None:
        await sweeps.seal_if_settled(self._log, detached.sweep_id)
        if self._log.state.sweeps[detached.sweep_id].is_sealed:
            await self._checkpointer.log_checkpoint()
            log_event("sealed", sweep=detached.sweep_id)
        elif lost := detached.schedule.lost_steps():
            await self._pause(detached, ev.SweepPaused(lost[0], len(lost)))

    async def _pause(self, detached: _DetachedSweep, pause: ev.SweepPaused) -> None:
        sweep = self._log.state.sweeps[detached.sweep_id]
        if sweep.is_detached and sweep.detachments == detached.number:
            await sweeps.pause(self._log, p.Pause(detached.sweep_id, pause))
            log_event("paused", sweep=detached.sweep_id, cause=pause.cause, failures=pause.failures)

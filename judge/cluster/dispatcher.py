"""Which episodes of a detached sweep are due for the queue. It reads only the fold."""

import asyncio
from collections import OrderedDict, defaultdict
from itertools import islice

from scoreledger.errors import StoreError
from scoreledger.judge import protocol as p
from scoreledger.judge import sweeps
from scoreledger.judge.checkpointer import Checkpointer
from scoreledger.judge.cluster.monitoring import log_event
from scoreledger.judge.writer import LogWriter
from scoreledger.ledger import events as ev
from scoreledger.ledger.causes import OUTAGES, Cause
from scoreledger.ledger.events import SweepPaused
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.records import Record
from scoreledger.ledger.store import work_queue

_MOST_QUEUED = 10_000


class Batch:
    def __init__(self, state: LabState, sweep_id: str) -> None:
        self.sweep_id = sweep_id
        self._state = state
        self._sweep = sweep = state.sweeps[sweep_id]
        assert sweep.detachment is not None
        self.number, self.detachment = sweep.detachments, sweep.detachment
        self.needs = {self.detachment.needs(spec) for spec in sweep.specs.values()}
        self.queued: set[str] = set()  # until they are settled or cancelled
        self.outage: SweepPaused | None = None
        self._outages_in_a_row = 0
        self._ready: OrderedDict[str, None] = OrderedDict()
        self._next_steps: defaultdict[str, list[str]] = defaultdict(list)
        for spec in sweep.specs.values():
            if spec.predecessor:
                self._next_steps[spec.predecessor].append(spec.id)
        for episode_id in sorted(sweep.specs, key=lambda id_: not state.episodes[id_].tries):
            self._consider(episode_id)

    @property
    def name(self) -> str:
        return f"{self.sweep_id}-{self.number}"

    @property
    def left(self) -> int:
        return len(self.queued) + len(self._ready)

    def hear(self, episode_id: str, sealed_by: Cause | None) -> bool:
        """Whether the episode is one of its own."""
        if episode_id not in self._sweep.specs:
            return False
        for concerned in (episode_id, *self._next_steps.get(episode_id, ())):
            self._consider(concerned)
        if sealed_by:
            self._outages_in_a_row = self._outages_in_a_row + 1 if sealed_by in OUTAGES else 0
            if self._outages_in_a_row >= self._sweep.plan.pacing.pause_after and not self.outage:
                self.outage = SweepPaused(sealed_by, self._outages_in_a_row)
        return True

    def due(self, most: int) -> list[p.WorkItem]:
        room = (self.detachment.concurrency or _MOST_QUEUED) - len(self.queued)
        plan, specs = self._sweep.plan, self._sweep.specs
        return [
            p.WorkItem(self.sweep_id, self.number, specs[id_], plan.retry, plan.pacing)
            for id_ in islice(self._ready, max(min(room, most), 0))
        ]

    def note_queued(self, episode_id: str) -> None:
        if episode_id in self._ready:
            del self._ready[episode_id]
            self.queued.add(episode_id)

    def blockage(self) -> SweepPaused | None:
        """Where a stream cannot go on, because infrastructure lost one of its steps."""
        causes = [self._settled_by(id_) for id_ in self._next_steps if id_ in self._sweep.specs]
        lost = [cause for cause in causes if cause and cause in OUTAGES]
        return SweepPaused(lost[0], len(lost)) if lost else None

    def _consider(self, episode_id: str) -> None:
        if self._settled_by(episode_id) or self._state.episodes[episode_id].cancelled_at:
            self.queued.discard(episode_id)
            self._ready.pop(episode_id, None)
        elif episode_id not in self.queued and self._may_start(episode_id):
            self._ready[episode_id] = None

    def _may_start(self, episode_id: str) -> bool:
        before = self._sweep.specs[episode_id].predecessor
        if before is None or before not in self._sweep.specs:
            return True
        return self._settled_by(before) not in (None, *OUTAGES)

    def _settled_by(self, episode_id: str) -> Cause | None:
        episode = self._state.episodes[episode_id]
        seal = episode.current.seal if episode.is_settled(self._sweep.plan.retry) else None
        return seal.cause if seal else None


# Keeps the workers' queue in step with the log, and ends each detached sweep.
#
# The queue is derived: a judge that takes over queues everything again, and the stream drops
# what it has already.

_AT_ONCE = 64
_RETRY_AFTER_SEC = 1.0
_LAST_STARTS_SEC = 1.0  # for tickets already taken: a start after a pause would hide the pause
_OF_SWEEPS = {one.TYPE for one in (ev.SweepDetached, ev.SweepPaused, ev.SweepSealed)}
_OF_EPISODES = {
    one.TYPE
    for one in (
        *(ev.EpisodeStarted, ev.EpisodeResumed, ev.EpisodeSealed),
        *(ev.EpisodeCancelled, ev.EpisodeRevived),
    )
}


class Dispatcher:
    def __init__(self, log: LogWriter, anchor: Checkpointer) -> None:
        self._log = log
        self._anchor = anchor
        self._batches: dict[str, Batch] = {}
        self._queues: set[str] = set()
        self._changed = dict.fromkeys(
            id_ for id_, one in log.state.sweeps.items() if one.is_detached
        )
        self._news = asyncio.Event()
        self._news.set()

    @property
    def needs(self) -> list[tuple[str, ...]]:
        return sorted(
            {one for batch in self._batches.values() if batch.left for one in batch.needs}
        )

    @property
    def left(self) -> int:
        return sum(batch.left for batch in self._batches.values())

    def hear(self, record: Record) -> None:
        kind, name = record.envelope.type, record.envelope.chain.partition(".")[2]
        if kind in _OF_SWEEPS:
            self._change(name)
        elif kind in _OF_EPISODES and self._batches:
            seal = record.event().body if kind == ev.EpisodeSealed.TYPE else None
            for batch in self._batches.values():
                if batch.hear(name, seal.cause if isinstance(seal, ev.EpisodeSealed) else None):
                    self._change(batch.sweep_id)

    async def work(self) -> None:
        while True:
            while not self._changed:
                self._news.clear()
                await self._news.wait()
            del self._changed[sweep_id := next(iter(self._changed))]
            try:
                await self._attend_to(sweep_id)
            except StoreError as error:
                log_event("cannot queue episodes", error, sweep=sweep_id)
                self._change(sweep_id)
                await asyncio.sleep(_RETRY_AFTER_SEC)

    def _change(self, sweep_id: str) -> None:
        self._changed[sweep_id] = None
        self._news.set()

    async def _attend_to(self, sweep_id: str) -> None:
        if (batch := await self._current_batch(sweep_id)) is None:
            return
        if not batch.left:
            await self._conclude(batch)
        elif batch.outage:
            await work_queue.withdraw(self._log.link, batch.name)
            await asyncio.sleep(_LAST_STARTS_SEC)
            await self._pause(batch, batch.outage)
        elif tickets := batch.due(_AT_ONCE):
            await asyncio.gather(*(self._enqueue(batch, ticket) for ticket in tickets))
            self._change(sweep_id)

    async def _current_batch(self, sweep_id: str) -> Batch | None:
        sweep, link = self._log.state.sweeps[sweep_id], self._log.link
        await self._log.flush(ev.sweep_chain(sweep_id))
        batch = self._batches.get(sweep_id)
        if batch and not (sweep.is_detached and batch.number == sweep.detachments):
            await work_queue.withdraw(link, batch.name)
            del self._batches[sweep_id]
            batch = None
        if batch is None and sweep.is_detached:
            self._batches[sweep_id] = batch = Batch(self._log.state, sweep_id)
            log_event("dispatching", sweep=sweep_id, name=sweep.plan.name, episodes=batch.left)
        for name in {*map(work_queue.queue_name, batch.needs if batch else ())} - self._queues:
            await work_queue.ensure_queue(link, name)
            self._queues.add(name)
        return batch

    async def _enqueue(self, batch: Batch, ticket: p.WorkItem) -> None:
        name = work_queue.queue_name(batch.detachment.needs(ticket.spec))
        await work_queue.enqueue(self._log.link, name, batch.name, ticket.spec.id, p.encode(ticket))
        batch.note_queued(ticket.spec.id)

    async def _conclude(self, batch: Batch) -> None:
        await sweeps.seal_if_settled(self._log, batch.sweep_id)
        if self._log.state.sweeps[batch.sweep_id].is_sealed:
            await self._anchor.log_checkpoint()
            log_event("sealed", sweep=batch.sweep_id)
        elif blockage := batch.blockage():
            await self._pause(batch, blockage)

    async def _pause(self, batch: Batch, pause: ev.SweepPaused) -> None:
        sweep = self._log.state.sweeps[batch.sweep_id]
        if sweep.is_detached and sweep.detachments == batch.number:
            await sweeps.pause(self._log, p.Pause(batch.sweep_id, pause))
            log_event("paused", sweep=batch.sweep_id, cause=pause.cause, failures=pause.failures)

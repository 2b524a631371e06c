"""Which episodes of a detached sweep are due for the queue. It reads only the fold."""

from collections import OrderedDict, defaultdict
from itertools import islice

from scoreledger.judge import protocol as p
from scoreledger.ledger.causes import OUTAGES, Cause
from scoreledger.ledger.events import SweepPaused
from scoreledger.ledger.fold.lab import LabState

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

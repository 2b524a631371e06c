"""Which of a sweep's episodes may start: a stream's order, concurrency, retries and the pause.

It reads no clock, file or network. A runner's scheduler tells it what the judge replies, and a
cluster's dispatcher tells it what the log says.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import islice

from scoreledger.ledger.end_causes import OUTAGES, Cause
from scoreledger.ledger.episode_spec import EpisodeSpec, Pacing
from scoreledger.ledger.events import SweepPaused

AT_CAP = SweepPaused("budget_exhausted", 0)
_LONGEST_RETRY_WAIT_SEC = 600.0


class Schedule:
    """An episode is ready once the step before it, if any, has a result to start from. It is then
    started, in the order in which it became ready, and is active until it is settled or cancelled.

    Settled means that its last try has ended, and that the plan allows no retry.
    """

    def __init__(
        self,
        specs: Iterable[EpisodeSpec],
        pause_after: int,
        concurrency: int | None = None,
        settled: Mapping[str, Cause] | None = None,
        cancelled: Collection[str] = (),
    ) -> None:
        self.pause: SweepPaused | None = None
        self._pause_after = pause_after
        self._concurrency = concurrency
        self._settled = dict(settled or {})
        self._cancelled = set(cancelled)
        self._outages_in_a_row = 0
        self._ready: OrderedDict[str, None] = OrderedDict()
        self._active: set[str] = set()
        planned = {spec.id: spec.predecessor for spec in specs}
        # A fork of a stream's step has a predecessor too, but in another sweep.
        self._step_before = {id_: step for id_, step in planned.items() if step and step in planned}
        self._steps_after: defaultdict[str, list[str]] = defaultdict(list)
        for episode_id, step in self._step_before.items():
            self._steps_after[step].append(episode_id)
        for episode_id in planned:
            self._place(episode_id)

    @property
    def left(self) -> int:
        """How many are ready or active. With none, no other can become ready by itself."""
        return len(self._ready) + len(self._active)

    def due(self, most: int) -> list[str]:
        """The ids of those to start next."""
        if self._concurrency is not None:
            most = min(most, self._concurrency - len(self._active))
        return [] if self.pause else list(islice(self._ready, max(most, 0)))

    def start(self, episode_id: str) -> None:
        if episode_id in self._ready:
            del self._ready[episode_id]
            self._active.add(episode_id)

    def requeue(self, episode_id: str) -> None:
        """Puts an active episode behind all that are ready, as for a retry."""
        self._active.discard(episode_id)
        self._place(episode_id)

    def update(self, episode_id: str, settled_by: Cause | None, *, is_cancelled: bool) -> None:
        """Either can be undone: a resume revives it, and another sweep may allow it more tries."""
        self._settled.pop(episode_id, None)
        self._cancelled.discard(episode_id)
        if settled_by:
            self._settled[episode_id] = settled_by
        if is_cancelled:
            self._cancelled.add(episode_id)
        for concerned in (episode_id, *self._steps_after.get(episode_id, ())):
            self._place(concerned)

    def count_try(self, cause: Cause) -> None:
        """Call it for each try that ends. Enough outages in a row pause the sweep."""
        self._outages_in_a_row = self._outages_in_a_row + 1 if cause in OUTAGES else 0
        if self._outages_in_a_row >= self._pause_after and not self.pause:
            self.pause = SweepPaused(cause, self._outages_in_a_row)

    def is_blocked(self, episode_id: str) -> bool:
        """Whether the step before it has yet to finish, or was lost to an outage."""
        step = self._step_before.get(episode_id)
        return step is not None and self._settled.get(step) in (None, *OUTAGES)

    def lost_steps(self) -> list[Cause]:
        """The cause of each outage that keeps a stream from continuing."""
        causes = map(self._settled.get, self._steps_after)
        return [cause for cause in causes if cause and cause in OUTAGES]

    def _place(self, episode_id: str) -> None:
        if episode_id in self._settled or episode_id in self._cancelled:
            self._active.discard(episode_id)
            self._ready.pop(episode_id, None)
        elif episode_id not in self._active and not self.is_blocked(episode_id):
            self._ready[episode_id] = None


def retry_wait_sec(cause: Cause, try_number: int, pacing: Pacing) -> float:
    """Only a provider is given time to recover, twice as much after each try."""
    if cause != "provider":
        return 0.0
    return min(pacing.retry_wait_sec * 2.0**try_number, _LONGEST_RETRY_WAIT_SEC)

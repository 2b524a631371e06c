"""Runs a logged plan in this process, as its `Schedule` says.

It is the one-node case of a cluster: where that has a dispatcher, a queue and workers between the
schedule and `start_or_resume`, this has a semaphore.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from scoreledger.errors import ScoreledgerError, StoreError
from scoreledger.judge import protocol as p
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.events import SweepPaused
from scoreledger.ledger.fold.lookup import short
from scoreledger.ledger.fold.schedule import AT_CAP, Schedule
from scoreledger.runner.episode.executor_interface import PlannedEpisode
from scoreledger.runner.episode.start_or_resume import start_or_resume
from scoreledger.runner.epoch_lease import RestartError
from scoreledger.runner.lab_session import Session
from scoreledger.runner.planning.log_plan import log_cap
from scoreledger.runner.planning.plan import Plan
from scoreledger.runner.progress_listener import Progress

_BUSY_POLL_SEC = 0.25
_MAX_RESTARTS = 3

# blocked: a stream's step whose predecessor did not finish, or was lost to infrastructure
type Fate = Literal["ran", "skipped", "cancelled", "paused", "blocked"]


@dataclass(frozen=True)
class Result:
    spec: EpisodeSpec
    fate: Fate
    outcome: p.Outcome | None = None  # of its last try


class Scheduler:
    """Each running episode takes one of the `slots`, which several schedulers may share."""

    def __init__(
        self,
        session: Session,
        plan: Plan,
        slots: asyncio.Semaphore,
        progress: Progress,
        on_try_ended: Callable[[], None],
        *,
        revive_cancelled: bool,
    ) -> None:
        self._session = session
        self._plan = plan
        self._slots = slots
        self._progress = progress
        self._on_try_ended = on_try_ended
        self._revive_before = time.time() if revive_cancelled else 0.0
        self._episodes = {episode.spec.id: episode for episode in plan.episodes}
        specs = (episode.spec for episode in plan.episodes)
        self._schedule = Schedule(specs, plan.header.pacing.pause_after)
        self._schedule_changed = asyncio.Event()
        self._fates: dict[str, Fate] = {}
        self._outcomes: dict[str, p.Outcome] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}  # until an episode is ready again
        self._seen_busy: set[str] = set()
        self._restarts: Counter[str] = Counter()

    @property
    def pause(self) -> SweepPaused | None:
        return self._schedule.pause

    async def run(self) -> list[Result]:
        """Returns a result for each of the plan's episodes, in its order."""
        await log_cap(self._session, self._plan.id, self._plan.cap_usd)
        try:
            async with asyncio.TaskGroup() as group:
                while episode := await self._take_slot():
                    task = group.create_task(self._run_in_slot(episode))
                    task.add_done_callback(self._free_slot)
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        except asyncio.CancelledError:
            with suppress(ScoreledgerError):
                await self._session.judge.ask(p.Settle(None))
            raise
        finally:
            for timer in self._timers.values():
                timer.cancel()
        await self._session.judge.ask(p.Settle(self._plan.id))
        return [self._result(episode.spec) for episode in self._plan.episodes]

    async def _take_slot(self) -> PlannedEpisode | None:
        """Waits for a slot and an episode that is due. Returns None once no more will be due."""
        schedule = self._schedule
        while schedule.left and not schedule.pause:
            if not schedule.due(1):
                self._schedule_changed.clear()
                await self._schedule_changed.wait()
                continue
            await self._slots.acquire()
            for episode_id in schedule.due(1):
                schedule.start(episode_id)
                return self._episodes[episode_id]
            self._slots.release()  # it was paused meanwhile
        return None

    def _free_slot(self, _: asyncio.Task[None]) -> None:
        self._slots.release()
        self._schedule_changed.set()

    async def _run_in_slot(self, episode: PlannedEpisode) -> None:
        spec, header = episode.spec, self._plan.header
        try:
            result = await start_or_resume(
                self._session,
                episode,
                self._plan.id,
                header.retry,
                header.pacing,
                self._progress,
                revive_before=self._revive_before,
            )
        except RestartError as error:
            self._count_restart(spec, error)
            self._requeue(spec.id, 0)
            return
        if result.outcome:
            self._outcomes[spec.id] = result.outcome
        match result.status:
            case "busy":
                if spec.id not in self._seen_busy:
                    self._seen_busy.add(spec.id)
                    self._progress.busy(spec)
                self._requeue(spec.id, _BUSY_POLL_SEC)
            case "at_cap":
                if self.pause is None:
                    self._schedule.pause = AT_CAP
                    await self._session.judge.ask(p.Pause(self._plan.id, AT_CAP))
            case "lapsed":
                self._requeue(spec.id, 0)
            case "cancelled" | "was_cancelled":
                self._progress.cancelled(spec)
                self._fates[spec.id] = "cancelled"
                self._schedule.update(spec.id, None, is_cancelled=True)
            case "was_settled":
                self._progress.skipped(spec, self._outcomes[spec.id])
                self._settle(spec.id, "skipped")
            case "ended":
                self._on_try_ended()
                await self._count_try(self._outcomes[spec.id])
                if result.retry_in_sec is None:
                    self._settle(spec.id, "ran")
                else:
                    self._requeue(spec.id, result.retry_in_sec)

    def _settle(self, episode_id: str, fate: Fate) -> None:
        self._fates[episode_id] = fate
        self._schedule.update(episode_id, self._outcomes[episode_id].cause, is_cancelled=False)

    def _requeue(self, episode_id: str, after_sec: float) -> None:
        def requeue() -> None:
            self._schedule.requeue(episode_id)
            self._schedule_changed.set()

        self._timers[episode_id] = asyncio.get_running_loop().call_later(after_sec, requeue)

    async def _count_try(self, outcome: p.Outcome) -> None:
        was_paused = self.pause is not None
        self._schedule.count_try(outcome.cause)
        if self.pause and not was_paused:
            await self._session.judge.ask(p.Pause(self._plan.id, self.pause))

    def _count_restart(self, spec: EpisodeSpec, error: RestartError) -> None:
        self._restarts[spec.id] += 1
        if self._restarts[spec.id] > _MAX_RESTARTS:
            fix = f"lower --concurrent or cancel episode {short(spec.id)}, then resume"
            raise StoreError(f"{error}, again and again: {fix}") from error
        self._progress.warned(spec, str(error))

    def _result(self, spec: EpisodeSpec) -> Result:
        unfinished: Fate = "blocked" if self._schedule.is_blocked(spec.id) else "paused"
        return Result(spec, self._fates.get(spec.id, unfinished), self._outcomes.get(spec.id))

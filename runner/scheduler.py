"""Works through a logged plan: concurrency, a stream's order, retries and the pause."""

import asyncio
import secrets
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from scoreledger.errors import ScoreledgerError, StoreError
from scoreledger.judge import protocol as p
from scoreledger.ledger.causes import OUTAGES
from scoreledger.ledger.events import SweepPaused
from scoreledger.ledger.fold.lookup import short
from scoreledger.ledger.spec import EpisodeSpec, Pacing
from scoreledger.runner.episode.epoch import LapsedError, RestartError
from scoreledger.runner.episode.executor import PlannedEpisode
from scoreledger.runner.episode.start_or_resume import EpisodeRun
from scoreledger.runner.lab_session import Session
from scoreledger.runner.planning.plan import Plan
from scoreledger.runner.progress import Progress

_BUSY_POLL_SEC = 0.25
_MAX_RESTARTS = 3
_LONGEST_RETRY_WAIT_SEC = 600.0

# blocked: a stream's step whose predecessor did not finish, or was lost to infrastructure
type Fate = Literal["ran", "skipped", "cancelled", "paused", "blocked"]


@dataclass(frozen=True)
class Result:
    spec: EpisodeSpec
    fate: Fate
    outcome: p.Outcome | None = None  # of its last try


class Scheduler:
    def __init__(
        self,
        session: Session,
        plan: Plan,
        slots: asyncio.Semaphore,
        progress: Progress,
        *,
        revive_cancelled: bool = True,
    ) -> None:
        self.pause: SweepPaused | None = None
        self._session = session
        self._plan = plan
        self._slots = slots
        self._progress = progress
        self._revive_before = time.time() if revive_cancelled else 0.0
        self._outages_in_a_row = 0
        self._restarts: Counter[str] = Counter()
        self._paused = asyncio.Event()
        self._tasks: dict[str, asyncio.Task[Result]] = {}

    async def run(self) -> list[Result]:
        try:
            async with asyncio.TaskGroup() as group:
                for job in self._plan.episodes:
                    self._tasks[job.spec.id] = group.create_task(self._see_through(job))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        except asyncio.CancelledError:
            with suppress(ScoreledgerError):
                await self._session.judge.ask(p.Settle(None))
            raise
        await self._session.judge.ask(p.Settle(self._plan.id))
        return [task.result() for task in self._tasks.values()]

    async def _see_through(self, job: PlannedEpisode) -> Result:
        spec = job.spec
        if spec.predecessor in self._tasks:
            before = await asyncio.shield(self._tasks[spec.predecessor])
            is_finished = before.fate in ("ran", "skipped")
            if not (is_finished and before.outcome) or before.outcome.cause in OUTAGES:
                return Result(spec, "blocked")

        token, outcome, was_busy = secrets.token_hex(16), None, False
        while True:
            # Asking for a slot again puts a retry at the back of the queue.
            async with self._slots:
                if self.pause:
                    return Result(spec, "paused", outcome)
                reply, has_run = await self._take_turn(job, token)
                if isinstance(reply, p.Outcome) and has_run:
                    await self._count_outage(reply)
            match reply:
                case p.Cancelled():
                    self._progress.cancelled(spec)
                    return Result(spec, "cancelled", outcome)
                case p.Outcome() if not has_run:
                    self._progress.skipped(spec, reply)
                    return Result(spec, "skipped", reply)
                case p.Outcome():
                    outcome, token = reply, secrets.token_hex(16)
                    retry = self._plan.header.retry
                    will_retry = retry.allows(reply.cause, reply.try_number, reply.should_retry)
                    self._progress.ended(spec, reply, will_retry=will_retry)
                    if not will_retry:
                        return Result(spec, "ran", reply)
                    await self._back_off(reply)
                case p.Busy():
                    if not was_busy:
                        self._progress.busy(spec)
                    was_busy = True
                    await asyncio.sleep(_BUSY_POLL_SEC)

    async def _take_turn(self, job: PlannedEpisode, token: str) -> tuple[p.Reply | None, bool]:
        request = p.Open(self._plan.id, job.spec.id, token, self._revive_before)
        reply = await self._session.judge.ask(request)
        if not isinstance(reply, p.Opened):
            return reply, False
        run = EpisodeRun(self._session, job, token, reply, self._plan.header.pacing, self._progress)
        try:
            return await run.run(), True
        except LapsedError:
            return None, True
        except RestartError as error:
            self._restarts[job.spec.id] += 1
            if self._restarts[job.spec.id] > _MAX_RESTARTS:
                fix = f"lower --concurrent or cancel episode {short(job.spec.id)}, then resume"
                raise StoreError(f"{error}, again and again: {fix}") from error
            self._progress.warned(job.spec, str(error))
            return None, True

    async def _count_outage(self, outcome: p.Outcome) -> None:
        self._outages_in_a_row = self._outages_in_a_row + 1 if outcome.cause in OUTAGES else 0
        if self._outages_in_a_row >= self._plan.header.pacing.pause_after and not self.pause:
            self.pause = SweepPaused(outcome.cause, self._outages_in_a_row)
            self._paused.set()
            await self._session.judge.ask(p.Pause(self._plan.id, self.pause))

    async def _back_off(self, outcome: p.Outcome) -> None:
        if wait := retry_wait(outcome, self._plan.header.pacing):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._paused.wait(), wait)


def retry_wait(outcome: p.Outcome, pacing: Pacing) -> float:
    if outcome.cause != "provider":
        return 0.0
    return min(pacing.retry_wait_sec * 2.0**outcome.try_number, _LONGEST_RETRY_WAIT_SEC)

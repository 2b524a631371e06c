"""Makes a job of a ticket's spec, from the lab's blobs and what this machine has."""

import asyncio
import os
import secrets
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import msgspec

from scoreledger.errors import ScoreledgerError, StoreError, UpgradeNeededError, system_error
from scoreledger.judge import protocol as p
from scoreledger.ledger.spec import EpisodeSpec
from scoreledger.ledger.store import work_queue
from scoreledger.runner.agents.description import AgentRecord
from scoreledger.runner.agents.from_log import launcher_on_worker
from scoreledger.runner.concurrency import in_background
from scoreledger.runner.episode.epoch import LapsedError, ReplacedError
from scoreledger.runner.episode.executor import PlannedEpisode
from scoreledger.runner.episode.start_or_resume import EpisodeRun
from scoreledger.runner.executors.selection import ExecutorCache
from scoreledger.runner.lab_session import Session
from scoreledger.runner.progress import Progress
from scoreledger.runner.scheduler import retry_wait

_MOST_RECORDS = 64


class _EpisodePreparer:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._executors = ExecutorCache()
        self._records: dict[str, AgentRecord] = {}
        self._one_at_a_time = threading.Lock()

    async def job(self, spec: EpisodeSpec) -> PlannedEpisode:
        if (record := self._records.get(spec.agent_ref)) is None:
            stored = await self._session.blobs.get(spec.agent_ref)
            if len(self._records) >= _MOST_RECORDS:
                self._records.clear()
            self._records[spec.agent_ref] = record = msgspec.json.decode(stored, type=AgentRecord)
        return await asyncio.to_thread(self._make, spec, record)

    def _make(self, spec: EpisodeSpec, record: AgentRecord) -> PlannedEpisode:
        scratch = self._session.folder.root / "agents" / spec.agent_ref[:16]
        with self._one_at_a_time:
            launcher, executor = launcher_on_worker(record, scratch), self._executors.of(spec)
            executor.check_machine(spec, launcher)
        return PlannedEpisode(spec, executor, launcher)


# Takes tickets from the queue while it has free slots, and runs their episodes.
#
# A ticket only says where to ask. The judge decides who has an episode, so one that is delivered
# twice is still run once.

_KEEP_EVERY_SEC = work_queue.REDELIVERY_SEC / 4
_SHORTEST_POLL_SEC, _LONGEST_POLL_SEC = 0.02, 1.0
_BUSY_WAIT_SEC = 2.0
_REST_AFTER_PROBLEM_SEC = 5.0  # so that a broken worker does not beat the others to every ticket
_LONGEST_PROBLEM_WAIT_SEC = 300
_OTHERS_FIRST_SEC = 2 * _LONGEST_POLL_SEC
_FAREWELL_SEC = 2.0
_PROBLEM_CHARS = 500


class Worker:
    def __init__(
        self,
        session: Session,
        slots: int,
        labels: tuple[str, ...],
        progress: Progress,
        tell: Callable[[str], None],
    ) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}"
        self.finished = 0
        self._session = session
        self._slots = slots
        self._labels = labels
        self._progress = progress
        self._tell = tell
        self._jobs = _EpisodePreparer(session)
        self._queues: deque[str] = deque()
        self._turns: set[asyncio.Task[None]] = set()
        self._held: dict[str, work_queue.Delivery] = {}  # by episode
        self._status: Literal["working", "draining", "gone"] = "working"
        self._problem: str | None = None
        self._given_up_due_at = float("-inf")  # when the ticket that it last gave up returns
        self._news = asyncio.Event()

    @property
    def running(self) -> int:
        return len(self._held)

    def drain(self) -> None:
        """`run` takes no more tickets, and returns when its episodes have ended."""
        self._status = "draining"
        self._news.set()

    async def run(self) -> None:
        """When cancelled, it stops its agents and hands their episodes back, with a snapshot."""
        await self._attend()
        try:
            async with in_background(self._attend_regularly()), in_background(self._keep_tickets()):
                try:
                    await self._take_tickets()
                    while self._turns:
                        await asyncio.wait(self._turns)
                finally:
                    for turn in self._turns:
                        turn.cancel()
                    while self._turns:
                        await asyncio.wait(self._turns)
        finally:
            self._status = "gone"
            with suppress(TimeoutError, ScoreledgerError):
                await asyncio.wait_for(self._attend(), _FAREWELL_SEC)

    async def _take_tickets(self) -> None:
        pause = _SHORTEST_POLL_SEC
        while self._status == "working":
            self._news.clear()
            if len(self._turns) < self._slots and (delivery := await self._next_delivery()):
                self._turns.add(turn := asyncio.create_task(self._see_to(delivery)))
                turn.add_done_callback(self._turn_ended)
                pause = _SHORTEST_POLL_SEC
                continue
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), pause)
            pause = min(pause * 2, _LONGEST_POLL_SEC)

    async def _next_delivery(self) -> work_queue.Delivery | None:
        if 0 <= time.monotonic() - self._given_up_due_at < _OTHERS_FIRST_SEC:
            return None  # another worker may have what this one lacks
        with suppress(StoreError):  # which `_attend_regularly` tells of
            for name in list(self._queues):
                self._queues.rotate(-1)
                if delivery := await work_queue.take(self._session.link, name):
                    return delivery
        return None

    def _turn_ended(self, turn: asyncio.Task[None]) -> None:
        self._turns.discard(turn)
        self._news.set()

    async def _see_to(self, delivery: work_queue.Delivery) -> None:
        try:
            ticket = p.decode_work_item(delivery.data)
        except msgspec.DecodeError:
            error = UpgradeNeededError("cannot read a ticket: use the judges' release")
            await self._give_up(delivery, error)
            return
        if ticket.spec.id in self._held:  # it was delivered again while the servers were away
            await delivery.give_back(_BUSY_WAIT_SEC)
            return
        self._held[ticket.spec.id] = delivery
        try:
            try:
                again_in = await self._take_turn(ticket)
            finally:
                del self._held[ticket.spec.id]
        except asyncio.CancelledError:
            with suppress(TimeoutError):
                await asyncio.wait_for(delivery.give_back(0), _FAREWELL_SEC)
            raise
        except ReplacedError:
            self._progress.warned(ticket.spec, "another worker has taken it over")
        except Exception as error:
            await self._give_up(delivery, error, f"{ticket.spec.task}: ")
        else:
            await (delivery.finish() if again_in is None else delivery.give_back(again_in))

    async def _take_turn(self, ticket: p.WorkItem) -> float | None:
        """In how many seconds the episode is due again, if it is."""
        session, spec, token = self._session, ticket.spec, secrets.token_hex(16)
        job = await self._jobs.job(spec)
        reply = await session.judge.ask(p.Open(ticket.sweep, spec.id, token, 0, ticket.detachment))
        if not isinstance(reply, p.Opened):
            return _BUSY_WAIT_SEC if isinstance(reply, p.Busy) else None
        try:
            reply = await EpisodeRun(
                session, job, token, reply, ticket.pacing, self._progress
            ).run()
        except LapsedError:
            return 0
        if isinstance(reply, p.Cancelled):
            self._progress.cancelled(spec)
            return 0  # the next asker learns whether it still is
        will_retry = ticket.retry.allows(reply.cause, reply.try_number, reply.should_retry)
        self._progress.ended(spec, reply, will_retry=will_retry)
        self._problem = None
        self.finished += not will_retry
        return retry_wait(reply, ticket.pacing) if will_retry else None

    async def _give_up(
        self, delivery: work_queue.Delivery, error: Exception, about: str = ""
    ) -> None:
        error = system_error(error) if isinstance(error, OSError) else error
        problem = f"{about}{error if isinstance(error, ScoreledgerError) else repr(error)}"
        if (problem := problem[:_PROBLEM_CHARS]) != self._problem:
            self._tell(f"warning: gave an episode back: {problem}")
        self._problem = problem
        wait = min(2 ** min(delivery.times_delivered, 16), _LONGEST_PROBLEM_WAIT_SEC)
        self._given_up_due_at = time.monotonic() + wait
        await delivery.give_back(wait)
        if self._status == "working":
            await asyncio.sleep(_REST_AFTER_PROBLEM_SEC)

    async def _keep_tickets(self) -> None:
        while True:
            await asyncio.sleep(_KEEP_EVERY_SEC)
            for episode_id in list(self._held):
                if delivery := self._held.get(episode_id):
                    await delivery.keep()

    async def _attend_regularly(self) -> None:
        is_cut_off = False
        while True:
            await asyncio.sleep(p.WORKER_HEARTBEAT_SEC)
            try:
                await self._attend()
            except ScoreledgerError as error:
                if not is_cut_off:
                    self._tell(f"warning: {error}. Trying on")
                is_cut_off = True
            else:
                if is_cut_off:
                    self._tell("the lab answers again")
                is_cut_off = False

    async def _attend(self) -> None:
        state = p.WorkerState(
            name=self.name,
            labels=self._labels,
            slots=self._slots,
            running=self.running,
            finished=self.finished,
            status=self._status,
            problem=self._problem,
        )
        reply = await self._session.judge.ask(p.WorkerHeartbeat(state))
        assert isinstance(reply, p.Queues)
        mine = {work_queue.queue_name(need) for need in reply.needs if {*need} <= {*self._labels}}
        if mine != set(self._queues):
            self._queues = deque(mine)
            self._news.set()

"""A worker: takes episodes from the lab's queue while it has free slots, and runs them.

An item of the queue only says which episode to ask for. The judge decides who has an episode, so
one that is delivered twice is still run once.
"""

import asyncio
import os
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import msgspec

from scoreledger.errors import ScoreledgerError, StoreError, UpgradeNeededError, system_error
from scoreledger.judge import protocol as p
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.store import work_queue
from scoreledger.runner.agents.from_log import launcher_on_worker
from scoreledger.runner.agents.from_settings import AgentRecord
from scoreledger.runner.concurrency import in_background
from scoreledger.runner.episode.executor_interface import PlannedEpisode
from scoreledger.runner.episode.start_or_resume import start_or_resume
from scoreledger.runner.epoch_lease import ReplacedError
from scoreledger.runner.executors.selection import ExecutorCache
from scoreledger.runner.lab_session import Session
from scoreledger.runner.progress_listener import Progress

_SHORTEST_POLL_SEC, _LONGEST_POLL_SEC = 0.02, 1.0
_POLL_WITH_PROBLEM_SEC = 5.0  # so that workers which lack nothing get to an episode first
_LONGEST_GIVE_BACK_SEC = 300
_BUSY_WAIT_SEC = 2.0
_KEEP_EVERY_SEC = work_queue.REDELIVERY_SEC / 4
_LAST_MESSAGE_SEC = 2.0  # how long it waits for one when it stops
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
        self._executors = ExecutorCache()
        self._preparing = threading.Lock()
        self._queues: deque[str] = deque()  # those whose labels it has
        self._tasks: set[asyncio.Task[None]] = set()  # one for each slot in use
        self._held: dict[str, work_queue.Delivery] = {}  # by episode
        self._status: Literal["working", "draining", "gone"] = "working"
        self._problem: str | None = None  # why it gave an episode back, until one runs to its end
        self._poll_now = asyncio.Event()

    @property
    def running(self) -> int:
        return len(self._held)

    def drain(self) -> None:
        """`run` takes no more episodes, and returns when those that it has have ended."""
        self._status = "draining"
        self._poll_now.set()

    async def run(self) -> None:
        """When cancelled, it stops its agents and hands their episodes back, with a snapshot."""
        await self._send_heartbeat()
        try:
            async with in_background(self._send_heartbeats()), in_background(self._keep_held()):
                try:
                    await self._poll()
                    while self._tasks:
                        await asyncio.wait(self._tasks)
                finally:
                    for task in self._tasks:
                        task.cancel()
                    while self._tasks:
                        await asyncio.wait(self._tasks)
        finally:
            self._status = "gone"
            with suppress(TimeoutError, ScoreledgerError):
                await asyncio.wait_for(self._send_heartbeat(), _LAST_MESSAGE_SEC)

    async def _poll(self) -> None:
        wait = _SHORTEST_POLL_SEC
        while self._status == "working":
            self._poll_now.clear()
            for _ in range(self._slots - len(self._tasks)):
                if self._status != "working" or not (delivery := await self._next_delivery()):
                    break
                self._tasks.add(task := asyncio.create_task(self._handle(delivery)))
                task.add_done_callback(self._free_slot)
                wait = _SHORTEST_POLL_SEC
            with suppress(TimeoutError):
                timeout = _POLL_WITH_PROBLEM_SEC if self._problem else wait
                await asyncio.wait_for(self._poll_now.wait(), timeout)
            wait = min(wait * 2, _LONGEST_POLL_SEC)

    async def _next_delivery(self) -> work_queue.Delivery | None:
        with suppress(StoreError):  # which `_send_heartbeats` tells of
            for name in list(self._queues):
                self._queues.rotate(-1)
                if delivery := await work_queue.take(self._session.connection, name):
                    return delivery
        return None

    def _free_slot(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not self._problem:
            self._poll_now.set()

    async def _handle(self, delivery: work_queue.Delivery) -> None:
        try:
            item = p.decode_work_item(delivery.data)
        except msgspec.DecodeError:
            error = UpgradeNeededError(
                "cannot read a queued episode: install the same release as the judges"
            )
            await self._give_back(delivery, error)
            return
        if item.spec.id in self._held:  # it was delivered again while the servers were away
            await delivery.give_back(_BUSY_WAIT_SEC)
            return
        self._held[item.spec.id] = delivery
        try:
            try:
                again_in = await self._run_episode(item)
            finally:
                del self._held[item.spec.id]
        except asyncio.CancelledError:
            with suppress(TimeoutError):
                await asyncio.wait_for(delivery.give_back(0), _LAST_MESSAGE_SEC)
            raise
        except ReplacedError:
            self._progress.warned(item.spec, "another worker has taken it over")
        except Exception as error:
            await self._give_back(delivery, error, f"{item.spec.task}: ")
        else:
            await (delivery.finish() if again_in is None else delivery.give_back(again_in))

    async def _run_episode(self, item: p.WorkItem) -> float | None:
        """Returns the seconds until the episode is due again, if it will be."""
        stored = await self._session.blobs.get(item.spec.agent_ref)
        record = msgspec.json.decode(stored, type=AgentRecord)
        result = await start_or_resume(
            self._session,
            await asyncio.to_thread(self._prepare, item.spec, record),
            item.sweep,
            item.retry,
            item.pacing,
            self._progress,
            detachment=item.detachment,
        )
        match result.status:
            case "ended":
                self._problem = None
                self.finished += result.retry_in_sec is None
                return result.retry_in_sec
            case "cancelled":
                self._progress.cancelled(item.spec)
                return 0  # whoever takes it next learns whether it still is
            case "lapsed":
                return 0
            case "busy" | "at_cap":  # at its cap, the judge withdraws the sweep
                return _BUSY_WAIT_SEC
            case "was_settled" | "was_cancelled":
                return None

    def _prepare(self, spec: EpisodeSpec, record: AgentRecord) -> PlannedEpisode:
        """Raises InputError if this machine lacks something."""
        scratch = self._session.folder.root / "agents" / spec.agent_ref[:16]
        with self._preparing:
            launcher, executor = launcher_on_worker(record, scratch), self._executors.of(spec)
            executor.check_machine(spec, launcher)
        return PlannedEpisode(spec, executor, launcher)

    async def _give_back(
        self, delivery: work_queue.Delivery, error: Exception, about: str = ""
    ) -> None:
        """Returns an episode that this worker cannot run to the queue. No try is spent."""
        error = system_error(error) if isinstance(error, OSError) else error
        problem = f"{about}{error if isinstance(error, ScoreledgerError) else repr(error)}"
        if (problem := problem[:_PROBLEM_CHARS]) != self._problem:
            self._tell(f"warning: gave an episode back: {problem}")
        self._problem = problem
        doubled = 2 ** min(delivery.times_delivered, 16)
        await delivery.give_back(min(doubled, _LONGEST_GIVE_BACK_SEC))

    async def _keep_held(self) -> None:
        """Keeps the queue from delivering this worker's episodes to another."""
        while True:
            await asyncio.sleep(_KEEP_EVERY_SEC)
            for episode_id in list(self._held):
                if delivery := self._held.get(episode_id):
                    await delivery.keep()

    async def _send_heartbeats(self) -> None:
        is_cut_off = False
        while True:
            await asyncio.sleep(p.WORKER_HEARTBEAT_SEC)
            try:
                await self._send_heartbeat()
            except ScoreledgerError as error:
                if not is_cut_off:
                    self._tell(f"warning: {error}. Trying on")
                is_cut_off = True
            else:
                if is_cut_off:
                    self._tell("the lab answers again")
                is_cut_off = False

    async def _send_heartbeat(self) -> None:
        """Tells the judge of this worker, and learns which queues have episodes."""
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
            self._poll_now.set()

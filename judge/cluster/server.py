"""One of the judges of a lab at a URL."""

import asyncio
import os
import random
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from scoreledger.errors import InputError, StoreError
from scoreledger.files import remove_folder
from scoreledger.judge import protocol as p
from scoreledger.judge.cluster.archive import Archive
from scoreledger.judge.cluster.dispatcher import Dispatcher
from scoreledger.judge.cluster.follower import Follower
from scoreledger.judge.cluster.leases import BEAT_EVERY_SEC, ClusterLease, Membership
from scoreledger.judge.cluster.monitoring import Gauges, Monitor, WorkerRegistry, log_event
from scoreledger.judge.key import JudgeKey, load_key
from scoreledger.judge.rpc import TICK_SEC, BackgroundTasks, RpcServer, as_failure
from scoreledger.judge.server import RequestRouter
from scoreledger.judge.writer import LogWriter
from scoreledger.lab.location import RemoteLogFolder
from scoreledger.ledger.events import EpisodeSealed
from scoreledger.ledger.records import Record
from scoreledger.ledger.store import names
from scoreledger.ledger.store.connection import NatsConnection
from scoreledger.ledger.store.jetstream import last_sequence
from scoreledger.ledger.store.log import ConflictError
from scoreledger.ledger.store.shared_values import ensure_shared_values, posted_checkpoint
from scoreledger.ledger.store.work_queue import ensure_queues
from scoreledger.system import locks


@dataclass(frozen=True)
class JudgeHome(RemoteLogFolder):
    """Several judges on one machine may share it."""

    @property
    def scorers(self) -> Path:
        return self.run / "scorers" / str(os.getpid())

    def move_in(self) -> None:
        if self.store.exists():
            raise InputError(
                f"{self.root} holds a lab of its own: name another folder as --home. To move that "
                "lab to servers, `import` it, and copy its judge.key"
            )
        self.create()
        for left in self.scorers.parent.glob("[0-9]*"):
            if left == self.scorers or not psutil.pid_exists(int(left.name)):
                remove_folder(left)

    def key(self, *, log_has_begun: bool) -> JudgeKey:
        descriptor = locks.acquire(self.run / "key.lock")
        assert descriptor is not None
        try:
            if log_has_begun and not self.private_key.exists():
                raise InputError(
                    f"this lab has a key already: copy judge.key from another judge's --home, "
                    f"or from your backup, to {self.private_key}"
                )
            return load_key(self)
        finally:
            os.close(descriptor)


@dataclass(frozen=True)
class Chambers:
    """What all of a judge's seats share."""

    home: JudgeHome
    log: LogWriter
    follower: Follower
    membership: Membership
    monitor: Monitor
    end_term: Callable[[BaseException], None]


class Partition:
    """A request that fails does not stop the others."""

    def __init__(self, name: str, chambers: Chambers) -> None:
        self._name = name
        self._chambers = chambers
        self._log = log = chambers.log
        self._chores = BackgroundTasks(lambda error: log_event("cannot grade", error, seat=name))
        self.court = RequestRouter(chambers.home, log, chambers.follower, self._chores.spawn)
        self.reception = RpcServer(log.link, self._answer, self._chores.spawn)

    async def take(self) -> None:
        """The fold must hold all that the judge before wrote."""
        self.court.open(self._name)
        await self._log.link.serve(names.judge_subject("*", self._name), self.reception.receive)

    async def get_up(self) -> None:
        """Its epochs stay open, for the next judge."""
        await self._log.link.stop_serving(names.judge_subject("*", self._name))
        await self._chores.stop()

    async def _answer(self, request: p.Request) -> p.Reply:
        began, kind = time.monotonic(), type(request).__name__
        reply: p.Reply
        try:
            if self._rests_on_other_seats(request):
                await self._chambers.follower.follow()
            reply = await self._decide(request)
        except ConflictError:
            reply = p.Pending()  # this term is over, and the seat's next holder will answer
        except Exception as error:
            log_event("refused", error, request=kind, seat=self._name)
            reply = as_failure(error, "its log")
        self._chambers.monitor.answered(kind, type(reply).__name__, time.monotonic() - began)
        return reply

    async def _decide(self, request: p.Request) -> p.Reply:
        return await self.court.answer(request)

    def _rests_on_other_seats(self, request: p.Request) -> bool:
        if isinstance(request, p.Open) and (sweep := self._log.state.sweeps.get(request.sweep)):
            spec = sweep.specs.get(request.episode)
            is_known = sweep.is_planned and request.detachment in (None, sweep.detachments)
            return not (is_known and spec and spec.source is None)
        return not isinstance(request, p.Fenced | p.Hello | p.WorkerHeartbeat | p.GetClusterStatus)


class LabPartition(Partition):
    """It also deals with the workers."""

    def __init__(self, chambers: Chambers) -> None:
        super().__init__(names.LAB_PARTITION, chambers)
        self.dispatcher = Dispatcher(chambers.log, chambers.follower)
        self.attendance = WorkerRegistry()
        self._dispatching = BackgroundTasks(chambers.end_term)

    async def take(self) -> None:
        self._dispatching.spawn(self.dispatcher.work())
        await super().take()

    async def get_up(self) -> None:
        await super().get_up()
        await self._dispatching.stop()

    async def _decide(self, request: p.Request) -> p.Reply:
        match request:
            case p.WorkerHeartbeat():
                self.attendance.hear(request.worker)
                return p.Queues(self.dispatcher.needs)
            case p.GetClusterStatus():
                judges = self._chambers.membership.judges
                return p.ClusterStatus(judges, self.attendance.present(), self.dispatcher.needs)
        return await super()._decide(request)


_FOLLOW_EVERY_SEC = 0.2
_RETRY_EVERY_SEC = 1.0
_FAREWELL_SEC = 5.0


class ClusterJudge:
    def __init__(self, home: JudgeHome, link: NatsConnection, monitor: Monitor) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"
        self._home = home
        self._link = link
        self._monitor = monitor
        self._lease = ClusterLease()
        self._membership = Membership(link, self.name, self._lease)
        self._seats: dict[str, Partition] = {}
        self._chores = BackgroundTasks(self._end)
        self._archive = Archive(home.run)
        self._sealed_at_desks: set[str] = set()

    def close(self) -> None:
        self._archive.close()

    async def open(self) -> None:
        link = self._link
        key = self._home.key(log_has_begun=bool(await last_sequence(link)))
        await ensure_shared_values(link)
        await ensure_queues(link)
        self._log = LogWriter(link, key, self._lease)
        self._follower = Follower(self._home, self._log, await posted_checkpoint(link), self._hear)
        await self._follower.open_log()
        log_event(
            "replayed", judge=self.name, key=str(self._log.key.public), events=self._follower.size
        )

    async def serve(self) -> None:
        """Until it is cancelled, or raises what ended it."""
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._monitor.look_at(self._vitals)
        for chore in (self._beat, self._take_seats, self._follow, self._sign, self._watch):
            self._chores.spawn(self._repeat(chore))
        try:
            await self._ended
        finally:
            self._monitor.look_at(None)
            await self._chores.stop()
            for seat in self._seats.values():
                await seat.get_up()
            with suppress(TimeoutError, StoreError, ConflictError):
                await asyncio.wait_for(self._take_leave(), _FAREWELL_SEC)

    async def _take_leave(self) -> None:
        if self._log.failure is None and self._lease.is_held:
            await self._log.flush_all()
            await self._follower.refresh()
        await self._membership.leave()

    async def _repeat(self, chore: Callable[[], Awaitable[float]]) -> None:
        """A chore gives the pause before its next turn. Servers that are away are waited for."""
        while True:
            try:
                pause = await chore()
            except StoreError as error:
                log_event("waiting for the servers", error)
                pause = _RETRY_EVERY_SEC
            await asyncio.sleep(pause)

    async def _beat(self) -> float:
        return BEAT_EVERY_SEC if await self._membership.beat(self._seats) else random.random() / 20

    async def _take_seats(self) -> float:
        before = self._seats.keys() | ()
        for name in before - self._membership.seats:
            await self._seats[name].get_up()
            await self._log.flush_all()
            del self._seats[name]
        if free := self._membership.seats - self._seats.keys():
            await self._follower.follow()
        chambers = Chambers(
            self._home, self._log, self._follower, self._membership, self._monitor, self._end
        )
        for name in free:
            if name in self._membership.seats:
                seat = (
                    LabPartition(chambers)
                    if name == names.LAB_PARTITION
                    else Partition(name, chambers)
                )
                self._seats[name] = seat
                try:
                    await seat.take()
                except StoreError as error:
                    self._end(error)
        if before != self._seats.keys():
            log_event("seated", seats=[name for name in names.PARTITIONS if name in self._seats])
        return TICK_SEC

    async def _follow(self) -> float:
        await self._follower.follow()
        for episode_id in list(self._sealed_at_desks):
            self._put_away(episode_id)
        return _FOLLOW_EVERY_SEC

    async def _sign(self) -> float:
        await self._follower.refresh()
        return self._follower.pause_sec

    async def _watch(self) -> float:
        if self._log.failure:
            self._end(self._log.failure)
        for seat in list(self._seats.values()):
            await seat.reception.keep_callers_waiting()
        return TICK_SEC

    def _hear(self, record: Record, is_foreign: bool) -> None:
        chain = record.envelope.chain
        if episode_id := chain.partition("episode.")[2]:
            if is_foreign and self._has_desk(episode_id):
                raise ConflictError(chain)
            if record.envelope.type == EpisodeSealed.TYPE:
                self._put_away(episode_id)
        if isinstance(seat := self._seats.get(names.LAB_PARTITION), LabPartition):
            seat.dispatcher.hear(record)

    def _has_desk(self, episode_id: str) -> bool:
        seat = self._seats.get(names.partition_of(episode_id))
        return seat is not None and seat.court.has_desk(episode_id)

    def _put_away(self, episode_id: str) -> None:
        if self._has_desk(episode_id):
            self._sealed_at_desks.add(episode_id)
        else:
            self._sealed_at_desks.discard(episode_id)
            self._archive.take(self._log.state.episodes[episode_id])

    def _end(self, error: BaseException) -> None:
        if not self._ended.done():
            self._ended.set_exception(error)

    def _vitals(self) -> Gauges:
        lab = self._seats.get(names.LAB_PARTITION)
        return Gauges(
            is_serving=bool(self._membership.judges) and self._lease.is_held,
            judges=len(self._membership.judges),
            seats=len(self._seats),
            events=self._follower.size,
            open_epochs=sum(seat.court.open_epochs for seat in self._seats.values()),
            queued=lab.dispatcher.left if isinstance(lab, LabPartition) else 0,
            workers=lab.attendance.present() if isinstance(lab, LabPartition) else [],
        )

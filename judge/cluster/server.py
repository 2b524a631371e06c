"""The judge of `judge/server.py`, as one of several that share a lab's partitions."""

import asyncio
import os
import random
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from scoreledger.errors import InputError, StoreError
from scoreledger.files import remove_folder
from scoreledger.judge import protocol as p
from scoreledger.judge.cluster.log_follower import Follower
from scoreledger.judge.cluster.monitoring import Gauges, Monitor, WorkerRegistry, log_event
from scoreledger.judge.cluster.partition_leases import RENEW_EVERY_SEC, ClusterLease, Membership
from scoreledger.judge.cluster.sealed_try_spill import Archive
from scoreledger.judge.cluster.work_dispatcher import Dispatcher
from scoreledger.judge.episode import EpisodeHandler
from scoreledger.judge.key import JudgeKey, load_key
from scoreledger.judge.rpc_server import BackgroundTasks
from scoreledger.judge.server import Judge
from scoreledger.judge.writer import LogWriter
from scoreledger.lab.location import RemoteLogFolder
from scoreledger.ledger.events import EpisodeSealed
from scoreledger.ledger.records import Record
from scoreledger.ledger.store import names
from scoreledger.ledger.store.connection import NatsConnection
from scoreledger.ledger.store.jetstream import last_sequence
from scoreledger.ledger.store.key_value import ensure_shared_values, posted_checkpoint
from scoreledger.ledger.store.log import ConflictError
from scoreledger.ledger.store.work_queue import ensure_queue_stream
from scoreledger.system import locks

_FOLLOW_EVERY_SEC = 0.2
_LEAVE_WITHIN_SEC = 5.0


@dataclass(frozen=True)
class JudgeHome(RemoteLogFolder):
    """Where a judge keeps the key and the last checkpoint. Judges on one machine may share it."""

    @property
    def scorers(self) -> Path:
        return self.run / "scorers" / str(os.getpid())

    def prepare(self) -> None:
        if self.store.exists():
            raise InputError(
                f"{self.root} holds a lab of its own: name another folder as --home. To move that "
                "lab to servers, `import` it, and copy its judge.key"
            )
        self.create()
        for folder in self.scorers.parent.glob("[0-9]*"):
            if folder == self.scorers or not psutil.pid_exists(int(folder.name)):
                remove_folder(folder)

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


class ClusterJudge(Judge):
    """It stops when it fails, so that its process can replay the log into a new one."""

    _folder: JudgeHome
    _checkpointer: Follower

    def __init__(
        self,
        home: JudgeHome,
        connection: NatsConnection,
        monitor: Monitor,
        on_open: Callable[[], None],
    ) -> None:
        super().__init__(home, connection)
        self._name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"
        self._error_log = "its log"
        self._monitor = monitor
        self._on_open = on_open
        self._lease = ClusterLease()
        self._membership = Membership(connection, self._name, self._lease)
        self._archive = Archive(home.run)
        self._to_archive: set[str] = set()  # sealed episodes that still have a handler
        self._dispatcher: Dispatcher | None = None  # while it holds the lab's partition
        self._dispatching = BackgroundTasks(self._fail)
        self._workers = WorkerRegistry()

    async def serve(self) -> None:
        try:
            await super().serve()
        finally:
            self._monitor.watch(None)
            self._archive.close()

    async def _open_log(self) -> None:
        connection, home = self._connection, self._folder
        key = home.key(log_has_begun=bool(await last_sequence(connection)))
        await ensure_shared_values(connection)
        await ensure_queue_stream(connection)
        self._log = LogWriter(connection, key, self._lease)
        self._checkpointer = Follower(
            home, self._log, await posted_checkpoint(connection), self._hear
        )
        await self._checkpointer.open_log()
        events = self._checkpointer.size
        log_event("replayed", judge=self._name, key=str(self._log.key.public), events=events)
        self._monitor.watch(self._gauges)
        self._on_open()
        self._repeat(self._renew_lease)
        self._repeat(self._follow)

    async def _leave(self, handlers: list[EpisodeHandler]) -> None:
        """Leaves epochs open, since their runners continue with the next judge."""
        with suppress(TimeoutError, StoreError, ConflictError):
            async with asyncio.timeout(_LEAVE_WITHIN_SEC):
                if self._lease.is_held:
                    await self._save()
                await self._membership.leave()

    async def _answer(self, request: p.Request) -> p.Reply:
        began = time.monotonic()
        # After a failure, the partition's next holder will answer.
        reply = p.Pending() if self.failure else await super()._answer(request)
        self._monitor.answered(request, reply, time.monotonic() - began)
        return reply

    async def _route(self, request: p.Request) -> p.Reply:
        match request:
            case p.WorkerHeartbeat() if self._dispatcher:
                self._workers.hear(request.worker)
                return p.Queues(self._dispatcher.needs)
            case p.GetClusterStatus() if self._dispatcher:
                judges, workers = self._membership.judges, self._workers.present()
                return p.ClusterStatus(judges, workers, self._dispatcher.needs)
        if self._reads_other_partitions(request):
            await self._checkpointer.follow()
        return await super()._route(request)

    def _on_failure(self, error: BaseException) -> None:
        self._monitor.watch(None)
        self.stop()

    def _report(self, event: str, error: BaseException, /, **facts: object) -> None:
        log_event(event, error, **facts)

    def _gauges(self) -> Gauges:
        return Gauges(
            is_serving=bool(self._membership.judges) and self._lease.is_held,
            judges=len(self._membership.judges),
            partitions=len(self._partitions),
            events=self._checkpointer.size,
            open_epochs=sum(one.context.episode.epoch_is_open for one in self._handlers.values()),
            queued=self._dispatcher.left if self._dispatcher else 0,
            workers=self._workers.present(),
        )

    # Leases, and dispatching, which goes with the lab's partition

    async def _renew_lease(self) -> float:
        is_renewed = await self._membership.renew(in_use=self._partitions)
        return RENEW_EVERY_SEC if is_renewed else random.random() / 20

    def _assigned_partitions(self) -> set[str]:
        return self._membership.partitions

    async def _update_partitions(self) -> float:
        before = set(self._partitions)
        pause = await super()._update_partitions()
        if before != self._partitions.keys():
            log_event("seated", seats=[one for one in names.PARTITIONS if one in self._partitions])
        return pause

    async def _take(self, partitions: set[str]) -> None:
        await self._checkpointer.follow()  # the fold must hold all that the last holder wrote
        partitions &= self._assigned_partitions()  # which may have changed meanwhile
        if names.LAB_PARTITION in partitions:
            self._dispatcher = Dispatcher(self._log, self._checkpointer)
            self._dispatching.spawn(self._dispatcher.work())
        await super()._take(partitions)

    async def _release(self, partition: str) -> list[EpisodeHandler]:
        handlers = await super()._release(partition)
        if partition == names.LAB_PARTITION:
            await self._dispatching.stop()
            self._dispatcher, self._workers = None, WorkerRegistry()
        return handlers

    # Following what the other judges write

    async def _follow(self) -> float:
        await self._checkpointer.follow()
        for episode_id in list(self._to_archive):
            self._archive_when_unused(episode_id)
        return _FOLLOW_EVERY_SEC

    def _reads_other_partitions(self, request: p.Request) -> bool:
        """Whether the answer may depend on events that this judge has not yet read."""
        if isinstance(request, p.Open) and (sweep := self._log.state.sweeps.get(request.sweep)):
            spec = sweep.specs.get(request.episode)
            # A start that is no worker's may follow a receipt, which it has to name.
            is_known = sweep.is_planned and request.detachment == sweep.detachments
            return not (is_known and spec and spec.source is None)
        return not isinstance(request, p.EpochRequest | p.Hello)

    def _hear(self, record: Record, is_foreign: bool) -> None:
        chain = record.envelope.chain
        if episode_id := chain.partition("episode.")[2]:
            if is_foreign and episode_id in self._handlers:
                raise ConflictError(chain)
            if record.envelope.type == EpisodeSealed.TYPE:
                self._archive_when_unused(episode_id)
        if self._dispatcher:
            self._dispatcher.hear(record)

    def _archive_when_unused(self, episode_id: str) -> None:
        if episode_id in self._handlers:
            self._to_archive.add(episode_id)
        else:
            self._to_archive.discard(episode_id)
            self._archive.take(self._log.state.episodes[episode_id])

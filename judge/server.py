"""The judge's loop: it replays the log, takes partitions, and routes each request to its handler.

A lab in a folder has one judge, which holds every partition. `cluster/server.py` adds what it
takes to share them among several.
"""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Container, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from scoreledger import errors
from scoreledger.errors import InputError, StoreError
from scoreledger.files import remove_folder
from scoreledger.judge import corrections, sweeps
from scoreledger.judge import protocol as p
from scoreledger.judge.checkpointer import Checkpointer
from scoreledger.judge.episode import EpisodeHandler
from scoreledger.judge.episode_context import EpisodeContext
from scoreledger.judge.imported_episodes import import_episode
from scoreledger.judge.key import load_key
from scoreledger.judge.rpc_server import BackgroundTasks, RpcServer
from scoreledger.judge.writer import LogWriter
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.trusted_folders import is_trusted, trust
from scoreledger.ledger.store import names
from scoreledger.ledger.store.connection import NatsConnection
from scoreledger.ledger.store.log import ConflictError

_TICK_SEC = 0.1
_CHECK_EPISODES_EVERY_SEC = 1.0
_SAVE_CHECKPOINT_EVERY_SEC = 1.0
_RETRY_EVERY_SEC = 1.0

type Job = Callable[[], Awaitable[float]]  # it is repeated, and gives the pause before its next run


class Judge:
    """A request that fails does not stop the others. But once a write has failed, the fold may be
    ahead of the log: this judge then only repeats that failure, and the next starts from disk."""

    _log: LogWriter  # these two once the log is being opened
    _checkpointer: Checkpointer

    def __init__(self, folder: LabFolder, connection: NatsConnection) -> None:
        self.is_open = False  # whether it has replayed the log
        self.failure: BaseException | None = None
        self._folder = folder
        self._connection = connection
        self._error_log = f"{folder.run}/judge.log"
        self._partitions: dict[str, RpcServer] = {}
        self._handlers: dict[str, EpisodeHandler] = {}  # of the episodes that are in use
        self._jobs = BackgroundTasks(self._fail)
        self._can_answer = asyncio.Event()
        self._should_stop = asyncio.Event()

    async def serve(self) -> None:
        """Until it is stopped or cancelled."""
        self._jobs.spawn(self._start())
        self._repeat(self._tick)
        try:
            await self._should_stop.wait()
        finally:
            await self._jobs.stop()
            handlers = [one for name in self._partitions for one in await self._release(name)]
            if self.is_open:
                await self._leave(handlers)

    def stop(self) -> None:
        self._should_stop.set()

    # Requests

    async def _answer(self, request: p.Request) -> p.Reply:
        await self._can_answer.wait()
        if self.failure:
            return _as_failure(self.failure, self._error_log)
        try:
            return await self._route(request)
        except Exception as error:
            self._check_writer()
            if isinstance(error, ConflictError):
                return p.Pending()  # the judge that wrote first will answer
            partition = p.partition_of(request)
            self._report("refused", error, request=type(request).__name__, seat=partition)
            return _as_failure(error, self._error_log)

    async def _route(self, request: p.Request) -> p.Reply:
        log = self._log
        match request:
            case p.Submit():
                with self._handling(request.fence.episode) as handler:
                    return await handler.submissions.submit(request)
            case p.EpochRequest():
                with self._handling(request.fence.episode) as handler:
                    return await handler.answer(request)
            case p.Open():
                with self._handling(request.episode) as handler:
                    return await handler.open(request)
            case p.Correction() if self._is_unfinished(request.episode):
                # Refused without a handler, which would run the episode's scorer.
                raise corrections.no_result_yet(request.episode)
            case p.Correction():
                with self._handling(request.episode) as handler:
                    return await handler.correct(request)
            case p.Hello():
                return p.Welcome(log.key.salt_key)
            case p.FindLogged():
                return sweeps.find_logged(log, request)
            case p.Plan():
                await sweeps.plan(log, request)
            case p.Cap():
                await sweeps.cap(log, request)
            case p.Pause():
                await sweeps.pause(log, request)
            case p.Detach():
                return await sweeps.detach(log, request)
            case p.Cancel() | p.Revive():
                await sweeps.cancel_or_revive(log, request)
            case p.Settle():
                if request.sweep:
                    await sweeps.seal_if_settled(log, request.sweep)
                await self._checkpointer.log_checkpoint()
            case p.Publish():
                await log.flush_all()
                return p.Published(await self._checkpointer.publish())
            case p.GetCheckpoint():
                await log.flush_all()
                return p.Published(await self._checkpointer.log_checkpoint())
            case p.LogReceipt():
                await self._checkpointer.log_receipt(request.receipt)
            case p.Register():
                await sweeps.register(log, request)
            case p.FindRegistered():
                return sweeps.find_registered(log, request)
            case p.Reveal():
                await corrections.reveal(log, request)
            case p.Redact():
                await corrections.redact(log, request)
            case p.Import():
                await import_episode(log, request)
            case p.WorkerHeartbeat() | p.GetClusterStatus():
                raise InputError("only a lab at a URL has workers")
            case _:
                raise NotImplementedError(type(request).__name__)
        return p.Done()

    @contextmanager
    def _handling(self, episode_id: str) -> Iterator[EpisodeHandler]:
        handler = self._handler(episode_id)
        handler.requests_in_progress += 1
        try:
            yield handler
        finally:
            handler.requests_in_progress -= 1

    def _handler(self, episode_id: str) -> EpisodeHandler:
        if episode_id not in self._handlers:
            state = self._log.state
            if (episode := state.episodes.get(episode_id)) is None:
                raise InputError(f"episode {episode_id} was never planned in this lab")
            if state.specs[episode_id].evidence == "imported" and not episode.is_sealed:
                raise InputError(f"episode {episode_id} has no result: import its job again")
            self._handlers[episode_id] = EpisodeHandler(
                EpisodeContext(self._log, episode_id, self._folder),
                partial(self._report, "cannot grade", seat=names.partition_of(episode_id)),
            )
        return self._handlers[episode_id]

    def _is_unfinished(self, episode_id: str) -> bool:
        episode = self._log.state.episodes.get(episode_id)
        return bool(episode and episode.tries and not (episode.is_sealed or episode.imported))

    # Starting and leaving

    async def _start(self) -> None:
        await self._update_partitions()  # first, so that callers are told to wait during the replay
        await self._open_log()
        self.is_open = True
        self._recover(self._partitions)
        self._can_answer.set()
        for job in (self._update_partitions, self._check_episodes, self._save_checkpoint):
            self._repeat(job)

    async def _open_log(self) -> None:
        self._log = LogWriter(self._connection, load_key(self._folder))
        self._checkpointer = Checkpointer(self._folder, self._log)
        remove_folder(self._folder.scorers)
        await self._checkpointer.open_log()
        if is_trusted(self._folder):
            trust(self._folder)  # a new lab has its id only now

    async def _leave(self, handlers: list[EpisodeHandler]) -> None:
        """The lab's last command has ended, so no epoch has a runner any more."""
        for handler in handlers:
            handler.context.interrupt("silent")
        await self._save()

    async def _save(self) -> None:
        if not (self.failure or self._log.failure):
            await self._log.flush_all()
            await self._checkpointer.refresh_if_behind()

    # Partitions

    def _assigned_partitions(self) -> set[str]:
        return set(names.PARTITIONS)

    async def _update_partitions(self) -> float:
        for name in self._partitions.keys() - self._assigned_partitions():
            await self._release(name)
            await self._log.flush_all()
            del self._partitions[name]  # only now may another judge take it
        if new := self._assigned_partitions() - self._partitions.keys():
            await self._take(new)
        return _TICK_SEC

    async def _take(self, partitions: set[str]) -> None:
        rpc = {
            name: RpcServer(self._connection, name, self._answer, self._fail) for name in partitions
        }
        self._partitions |= rpc
        if self.is_open:
            self._recover(partitions)
        try:
            for server in rpc.values():
                await server.start()
        except StoreError as error:  # or else it would hold partitions that nobody serves
            self._fail(error)
            self.stop()

    def _recover(self, partitions: Container[str]) -> None:
        """Gives each unfinished episode a handler, which does what the last judge left undone.

        That runs the scorers which the log names, so in a lab that is not trusted each episode
        waits for a runner."""
        if partitions and is_trusted(self._folder):
            for episode_id in list(self._log.state.unsealed):
                if self._is_unfinished(episode_id) and names.partition_of(episode_id) in partitions:
                    self._handler(episode_id)

    async def _release(self, partition: str) -> list[EpisodeHandler]:
        """Gives the handlers that it closed. Their epochs stay open, for the next judge."""
        await self._partitions[partition].stop()
        own = [id_ for id_ in self._handlers if names.partition_of(id_) == partition]
        handlers = [self._handlers[id_] for id_ in own]
        await asyncio.gather(*(handler.close() for handler in handlers))
        for episode_id in own:
            self._handlers.pop(episode_id, None)
        return handlers

    # Periodic jobs

    def _repeat(self, job: Job) -> None:
        async def repeat() -> None:
            while True:
                try:
                    pause = await job()
                except StoreError as error:
                    self._report("waiting for the servers", error)
                    pause = _RETRY_EVERY_SEC
                await asyncio.sleep(pause)

        self._jobs.spawn(repeat())

    async def _tick(self) -> float:
        self._check_writer()
        await self._connection.client()  # finds the server again after its restart
        for server in list(self._partitions.values()):
            await server.send_pending()
        return _TICK_SEC

    async def _check_episodes(self) -> float:
        for handler in self._handlers.values():
            handler.interrupt_if_abandoned()
        self._handlers = {id_: one for id_, one in self._handlers.items() if not one.is_idle}
        return _CHECK_EPISODES_EVERY_SEC

    async def _save_checkpoint(self) -> float:
        await self._checkpointer.refresh_if_behind()
        return _SAVE_CHECKPOINT_EVERY_SEC

    # Failures

    def _check_writer(self) -> None:
        if self.is_open and self._log.failure:
            self._fail(self._log.failure)

    def _fail(self, error: BaseException) -> None:
        if self.failure is None:
            self.failure = error
            self._can_answer.set()
            self._on_failure(error)

    def _on_failure(self, error: BaseException) -> None:
        self._report("failed", error)

    def _report(self, event: str, error: BaseException, /, **facts: object) -> None:
        """Tells the operator. Bad input concerns only the caller."""
        if not isinstance(error, InputError):
            with suppress(OSError):
                traceback.print_exception(error)


def _as_failure(error: BaseException, error_log: str) -> p.Failure:
    match error:
        case InputError():
            return p.Failure("input", str(error))
        case errors.VerificationError():
            return p.Failure("verification", str(error))
        case errors.UpgradeNeededError():
            return p.Failure("upgrade", str(error))
        case StoreError():
            return p.Failure("store", str(error))
        case OSError():
            return p.Failure("store", str(errors.system_error(error)))
    return p.Failure("store", f"the judge failed ({error!r}): see {error_log}")

"""The judge's loop, and the router that takes each request to its handler."""

import asyncio
import traceback
from contextlib import suppress

from scoreledger.errors import InputError
from scoreledger.files import remove_folder
from scoreledger.judge import corrections, imported_episodes, sweeps
from scoreledger.judge import protocol as p
from scoreledger.judge.checkpointer import Checkpointer
from scoreledger.judge.episode import EpisodeHandler
from scoreledger.judge.episode_context import EpisodeContext
from scoreledger.judge.key import load_key
from scoreledger.judge.rpc import TICK_SEC, BackgroundTasks, RpcServer, Spawn, as_failure
from scoreledger.judge.writer import LogWriter
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.trusted_folders import is_trusted, trust
from scoreledger.ledger.store import names
from scoreledger.ledger.store.connection import NatsConnection

_ROUND_EVERY_SEC = 1.0


class RequestRouter:
    def __init__(
        self, folder: LabFolder, log: LogWriter, anchor: Checkpointer, spawn: Spawn
    ) -> None:
        self._folder = folder
        self._spawn = spawn
        self._log = log
        self._anchor = anchor
        self._desks: dict[str, EpisodeHandler] = {}

    @property
    def open_epochs(self) -> int:
        return sum(self._log.state.episodes[id_].epoch_is_open for id_ in self._desks)

    def has_desk(self, episode_id: str) -> bool:
        return episode_id in self._desks

    def open(self, seat: str | None = None) -> None:
        """Takes up whatever the judge before this one left undone. That runs the scorers which
        the log names, so in a lab that is not trusted each episode waits for a runner."""
        for episode_id in self._log.state.episodes if is_trusted(self._folder) else ():
            if self._is_unfinished(episode_id) and seat in (None, names.partition_of(episode_id)):
                self._desk(episode_id)
        self._spawn(self._make_rounds())

    async def close_epochs(self) -> None:
        """For when no runner is left, and all else has been stopped."""
        for desk in self._desks.values():
            await desk.close_epoch_if_silent(0)

    async def answer(self, request: p.Request) -> p.Reply:
        match request:
            case p.Hello():
                return p.Welcome(self._log.key.salt_key)
            case p.Correction() if self._is_unfinished(request.episode):
                # It is refused, with no desk, which would begin to score the episode.
                case = EpisodeContext(self._log, request.episode, self._folder)
                return await corrections.correct(case, request)
            case p.Open() | p.Correction():
                return await self._desk(request.episode).answer(request)
            case p.FindLogged():
                return sweeps.find_logged(self._log, request)
            case p.Plan():
                await sweeps.plan(self._log, request)
            case p.Pause():
                await sweeps.pause(self._log, request)
            case p.Detach():
                return await sweeps.detach(self._log, request)
            case p.Cancel() | p.Revive():
                await sweeps.cancel_or_revive(self._log, request)
            case p.WorkerHeartbeat() | p.GetClusterStatus():
                raise InputError("only a lab at a URL has workers")
            case p.Settle():
                if request.sweep:
                    await sweeps.seal_if_settled(self._log, request.sweep)
                await self._anchor.log_checkpoint()
            case p.Publish():
                await self._log.flush_all()
                return p.Published(await self._anchor.log_checkpoint(published=True))
            case p.Reveal():
                await corrections.reveal(self._log, request)
            case p.Redact():
                await corrections.redact(self._log, request)
            case p.Import():
                await imported_episodes.import_episode(self._log, request)
            case _:
                return await self._desk(request.claim.episode).answer(request)
        return p.Done()

    def _is_unfinished(self, episode_id: str) -> bool:
        episode = self._log.state.episodes.get(episode_id)
        return bool(episode and episode.tries and not (episode.is_sealed or episode.imported))

    def _desk(self, episode_id: str) -> EpisodeHandler:
        if episode_id not in self._desks:
            if episode_id not in self._log.state.episodes:
                raise InputError(f"episode {episode_id} was never planned in this lab")
            case = EpisodeContext(self._log, episode_id, self._folder)
            is_imported = self._log.state.specs[episode_id].evidence == "imported"
            if is_imported and not case.episode.is_sealed:
                raise InputError(f"episode {episode_id} has no result: import its job again")
            self._desks[episode_id] = EpisodeHandler(case, self._spawn)
        return self._desks[episode_id]

    async def _make_rounds(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_EVERY_SEC)
            for desk in list(self._desks.values()):
                await desk.close_epoch_if_silent()
            self._desks = {id_: desk for id_, desk in self._desks.items() if not desk.is_idle}


class JudgeService:
    """After any failure but bad input it only repeats that failure: its fold may then be ahead
    of the log. The next judge starts from what is on disk."""

    def __init__(self, folder: LabFolder, link: NatsConnection) -> None:
        self._folder = folder
        self._link = link
        self._court: RequestRouter | None = None
        self._is_open = asyncio.Event()
        self._chores = BackgroundTasks(self._fail)
        self._reception = RpcServer(link, self._answer, self._chores.spawn)

    async def serve(self, leave: asyncio.Event) -> None:
        await self._link.serve(names.judge_subject("*", "*"), self._reception.receive)
        self._chores.spawn(self._sit())
        while not leave.is_set():
            await self._link.client()  # finds the server again after its restart
            await self._reception.keep_callers_waiting()
            with suppress(TimeoutError):
                await asyncio.wait_for(leave.wait(), TICK_SEC)
        await self._chores.stop()
        if self._court and self._reception.failure is None:
            await self._court.close_epochs()
            await self._log.flush_all()
            await self._anchor.refresh_if_behind()

    async def _sit(self) -> None:
        self._log = LogWriter(self._link, load_key(self._folder))
        self._anchor = Checkpointer(self._folder, self._log)
        remove_folder(self._folder.scorers)
        await self._anchor.open_log()
        if is_trusted(self._folder):
            trust(self._folder)  # a new lab has its id only now
        self._court = RequestRouter(self._folder, self._log, self._anchor, self._chores.spawn)
        self._court.open()
        self._is_open.set()
        while True:
            await asyncio.sleep(self._anchor.pause_sec)
            await self._anchor.refresh_if_behind()

    async def _answer(self, request: p.Request) -> p.Reply:
        await self._is_open.wait()
        assert self._court is not None
        return await self._court.answer(request)

    def _fail(self, error: BaseException) -> None:
        if self._reception.failure is None:
            self._reception.failure = as_failure(error, f"{self._folder.run}/judge.log")
            with suppress(OSError):
                traceback.print_exception(error)

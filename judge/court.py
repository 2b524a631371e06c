"""The judge at work on one lab: it takes each request to where it belongs."""

import asyncio

from scoreledger.judge import corrections, importing, sweeps
from scoreledger.judge import protocol as p
from scoreledger.judge.anchor import Anchor
from scoreledger.judge.case import Case
from scoreledger.judge.desk import Desk, Spawn
from scoreledger.judge.key import load_key
from scoreledger.judge.writer import LogWriter
from scoreledger.ledger.errors import InputError
from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.store.link import Link
from scoreledger.ledger.trees.removal import remove_folder

_ROUND_EVERY_SEC = 1.0


class Court:
    def __init__(self, folder: LabFolder, link: Link, spawn: Spawn) -> None:
        self._folder = folder
        self._spawn = spawn
        self._log = LogWriter(link, load_key(folder))
        self._anchor = Anchor(folder, self._log)
        self._desks: dict[str, Desk] = {}

    async def open(self) -> None:
        """Replays the log, and takes up whatever the judge before this one left undone."""
        remove_folder(self._folder.scorers)
        await self._anchor.open_log()
        for episode_id, episode in self._log.state.episodes.items():
            if episode.tries and not (episode.is_sealed or episode.imported):
                self._desk(episode_id)
        self._spawn(self._make_rounds())

    async def close(self) -> None:
        """For when no runner is left, and all else has been stopped."""
        for desk in self._desks.values():
            await desk.close_epoch_if_silent(0)
        await self._log.flush_all()
        if self._anchor.is_behind:
            await self._anchor.refresh()

    async def answer(self, request: p.Request) -> p.Reply:
        match request:
            case p.Hello():
                return p.Welcome(self._log.key.salt_key)
            case p.Open() | p.Correction():
                return await self._desk(request.episode).answer(request)
            case p.Plan():
                await sweeps.plan(self._log, request)
            case p.Pause():
                await sweeps.pause(self._log, request)
            case p.Cancel():
                await sweeps.cancel(self._log, request)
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
                await importing.take_in(self._log, request)
            case _:
                return await self._desk(request.claim.episode).answer(request)
        return p.Done()

    def _desk(self, episode_id: str) -> Desk:
        if episode_id not in self._desks:
            if episode_id not in self._log.state.episodes:
                raise InputError(f"episode {episode_id} was never planned in this lab")
            case = Case(self._log, episode_id, self._folder)
            is_imported = self._log.state.specs[episode_id].evidence == "imported"
            if is_imported and not case.episode.is_sealed:
                raise InputError(f"episode {episode_id} has no result: import its job again")
            self._desks[episode_id] = Desk(case, self._spawn)
        return self._desks[episode_id]

    async def _make_rounds(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_EVERY_SEC)
            for desk in list(self._desks.values()):
                await desk.close_epoch_if_silent()
            self._desks = {id_: desk for id_, desk in self._desks.items() if not desk.is_idle}
            if self._anchor.is_behind:
                await self._anchor.refresh()

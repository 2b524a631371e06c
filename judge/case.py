"""One episode as the judge has it at hand: its fold, its transcript and its chain."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from scoreledger.judge.bench import scorer_on
from scoreledger.judge.cells.choice import cell_for
from scoreledger.judge.scorer import Scorer
from scoreledger.judge.transcript import Transcript, replay_try
from scoreledger.judge.writer import LogWriter
from scoreledger.ledger import events as ev
from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.payloads import Blob
from scoreledger.ledger.replayed import Payloads
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.trees.tasks import TaskFiles


class Case:
    def __init__(self, log: LogWriter, episode_id: str, folder: LabFolder) -> None:
        self.id = episode_id
        self.log = log
        self.episode = log.state.episodes[episode_id]
        self.blobs = BlobStore(log.link)
        self.hidden = BlobStore(log.link, names.HIDDEN)
        self._folder = folder
        self._chain = ev.episode_chain(episode_id)
        self._transcript: Transcript | None = None
        self._loading = asyncio.Lock()

    @property
    def transcript(self) -> Transcript:
        assert self._transcript is not None
        return self._transcript

    @transcript.setter
    def transcript(self, transcript: Transcript) -> None:
        self._transcript = transcript

    async def load(self) -> None:
        """Reads the current try back from the log, once."""
        if self._transcript is None:
            async with self._loading:
                if self._transcript is None:
                    self._transcript = await replay_try(self.log, self.id, None)

    def stage(self, body: ev.Body, *payloads: Blob) -> None:
        event = self.log.stage(self._chain, body, *payloads)
        if self._transcript is not None:
            self._transcript.note(event, self.episode.current)

    def stage_once(self, request: str, body: ev.Body, *payloads: Blob) -> None:
        """Does nothing for a request that is on the log already."""
        if (body.TYPE, request) not in self.transcript.other_requests:
            self.stage(body, *payloads)

    async def flush(self, through_index: int | None = None) -> None:
        await self.log.flush(self._chain, through_index)

    @asynccontextmanager
    async def scorer(self, task: ev.TaskVersion, script: str) -> AsyncIterator[Scorer]:
        assert task.rules is not None
        # A redacted file is on the shelf again once a later plan has stored it.
        files = await TaskFiles.of(task, Payloads(self.blobs, {}), Payloads(self.hidden, {}))
        isolation, folder = self.episode.current.spec.isolation, self._folder
        cell = cell_for(isolation, folder.scorers / self.id, task.rules, folder.root)
        async with scorer_on(files, cell, script, folder.logs(self.id) / "scorer.log") as scorer:
            yield scorer

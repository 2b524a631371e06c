"""One episode as the judge has it at hand: its fold, its transcript and its chain."""

import asyncio

from scoreledger.judge.transcript import Entry, Transcript, replay_try
from scoreledger.judge.writer import LogWriter
from scoreledger.ledger import events as ev
from scoreledger.ledger.payloads import Blob
from scoreledger.ledger.store.blobs import BlobStore


class Case:
    def __init__(self, log: LogWriter, episode_id: str) -> None:
        self.id = episode_id
        self.log = log
        self.episode = log.state.episodes[episode_id]
        self.blobs = BlobStore(log.link)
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
                    self._transcript, _ = await replay_try(self.log, self.id, None)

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

    async def content(self, entry: Entry) -> bytes:
        return await self.blobs.get(entry.content_ref) if entry.content is None else entry.content

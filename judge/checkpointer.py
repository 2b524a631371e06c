"""Checks the log against the checkpoint file when a judge starts, and keeps that file current."""

import asyncio
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

from scoreledger.files import replace_file
from scoreledger.judge.key import make_next_key, switch_to_next_key
from scoreledger.judge.writer import LogWriter
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger import fault_injection
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.events import LAB_CHAIN, CheckpointLogged, KeyRotated, LabCreated
from scoreledger.ledger.records import Record
from scoreledger.ledger.store import names
from scoreledger.ledger.store.jetstream import ensure_stream
from scoreledger.ledger.store.log import Cursor, LogReader
from scoreledger.ledger.verifier import LogVerifier

_SHORTEST_PAUSE_SEC = 1.0
_MAX_SHARE_OF_TIME = 0.02  # since signing a checkpoint takes longer as the lab grows


class Checkpointer:
    """What it signs is read back from the store, so a checkpoint covers only what is on disk."""

    def __init__(self, folder: LabFolder, log: LogWriter, posted: Note | None = None) -> None:
        self._folder = folder
        self._log = log
        self._checkpoints = list(filter(None, (posted, folder.read_checkpoint())))
        verifier = LogVerifier(log.key.public, self._checkpoints, every_signature=False)
        self._reader = LogReader(
            log.connection, verifier, cursor=Cursor() if log.connection.is_shared else None
        )
        self._signed_size = self._checkpoints[-1].checkpoint.size if self._checkpoints else 0
        self._messages_covered = 0
        self._last: Record | None = None
        self._lock = asyncio.Lock()
        # One thread, since a write goes on after its task is cancelled and has freed the lock.
        self._file_writer = ThreadPoolExecutor(1)
        self._signing_sec = 0.0

    @property
    def pause_sec(self) -> float:
        """Until the next `refresh` is due."""
        return max(_SHORTEST_PAUSE_SEC, self._signing_sec / _MAX_SHARE_OF_TIME)

    async def open_log(self) -> None:
        """Replays the log into the writer, or begins it. Refuses one that lost anything."""
        await self._reader.catch_up(self._on_replay)
        self._log.state.finish(lambda _: self._folder.withheld.exists())
        self._follow_keys()
        for stream in (names.EVENTS, *names.BLOB_STREAMS):
            await ensure_stream(self._log.connection, stream)
        size = self._reader.verifier.size
        if size == 0:
            self._log.ledger = secrets.token_hex(16)
            self._log.stage(LAB_CHAIN, LabCreated(str(self._log.key.public)))
        elif not self._checkpoints and size > 1:
            self._reanchor()
        await self._log.flush(LAB_CHAIN)
        await self.refresh()

    async def refresh(self) -> None:
        async with self._lock:
            await self._catch_up()
            await self._save()

    async def refresh_if_behind(self) -> None:
        if self._messages_covered != self._log.messages_written:
            await self.refresh()

    async def log_checkpoint(self, *, published: bool = False) -> str:
        """Puts a checkpoint on the log as well, unless it ends with such a one. Gives its text."""
        async with self._lock:
            await self._catch_up()
            logged = self._last_checkpoint()
            if logged is None or (published and not logged.published):
                logged = CheckpointLogged(self._signed(), published=published)
                self._log.stage(LAB_CHAIN, logged)
                await self._log.flush(LAB_CHAIN)
                fault_injection.reached("checkpoint.logged")
                await self._catch_up()
            await self._save()
        return logged.text

    async def rotate_key(self) -> None:
        """Only for a judge that serves nobody: both keys must sign the whole log before it."""
        successor = make_next_key(self._folder, self._log.key)
        text = self._reader.verifier.checkpoint().signed_by(self._log.key, successor)
        self._log.stage(LAB_CHAIN, KeyRotated(str(successor.public), text))
        await self._log.flush(LAB_CHAIN)
        await self._catch_up()
        self._follow_keys()
        await self._save()

    def _on_replay(self, record: Record, sequence: int) -> None:
        self._log.recall(record, sequence)
        self._last = record

    def _reanchor(self) -> None:
        """The checkpoint file is lost, so the log records that it may have lost its tail."""
        self._log.stage(LAB_CHAIN, CheckpointLogged(self._signed(), reanchored=True))

    def _follow_keys(self) -> None:
        log = self._log
        log.keys = self._reader.verifier.keys or log.keys
        if log.keys[-1] != log.key.public:
            log.key = switch_to_next_key(self._folder, log.keys[-1])

    def _last_checkpoint(self) -> CheckpointLogged | None:
        """None unless it is the log's last event."""
        body = self._last and self._last.event().body
        return body if isinstance(body, CheckpointLogged) else None

    async def _catch_up(self) -> None:
        written = self._log.messages_written
        await self._reader.catch_up(self._on_read)
        self._messages_covered = written

    def _on_read(self, record: Record, _: int) -> None:
        self._last = record

    def _signed(self) -> str:
        began = time.process_time()
        text = self._reader.verifier.checkpoint().signed_by(self._log.key)
        self._signing_sec = time.process_time() - began
        return text

    async def _save(self) -> None:
        if (size := self._reader.verifier.size) != self._signed_size:
            await self._write(self._signed(), size)
            self._signed_size = size

    async def _write(self, text: str, size: int) -> None:
        writing = self._file_writer.submit(replace_file, self._folder.checkpoint, text.encode())
        await asyncio.wrap_future(writing)

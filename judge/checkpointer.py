"""Checks the log against the checkpoint file when a judge starts, and keeps that file current."""

import asyncio
import secrets
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import msgspec

from scoreledger.errors import InputError
from scoreledger.files import replace_file
from scoreledger.judge.key import make_next_key, switch_to_next_key
from scoreledger.judge.writer import LogWriter
from scoreledger.lab.cache import saved_position
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger import fault_injection
from scoreledger.ledger.checkpoints import Checkpoint, Note, heads_root
from scoreledger.ledger.events import LAB_CHAIN, CheckpointLogged, KeyRotated, LabCreated, Receipt
from scoreledger.ledger.records import Record
from scoreledger.ledger.store import names
from scoreledger.ledger.store.jetstream import ensure_stream
from scoreledger.ledger.store.log import Cursor, LogReader
from scoreledger.ledger.verifier import LogVerifier

_MAX_RECEIPT_BYTES = 400_000


class Checkpointer:
    """What it signs is read back from the store, so a checkpoint covers only what is on disk."""

    def __init__(self, folder: LabFolder, log: LogWriter, posted: Note | None = None) -> None:
        self._folder = folder
        self._log = log
        self._checkpoints = list(filter(None, (posted, folder.read_checkpoint())))
        verifier = LogVerifier(log.key.public, self._checkpoints)
        after, cursor = 0, Cursor() if log.connection.is_shared else None
        if not cursor and (saved := saved_position(folder)):
            after = saved.message
            verifier.resume(saved.progress)
            log.resume(saved)
        self._reader = LogReader(log.connection, verifier, after, cursor)
        self._signed_size = self._checkpoints[-1].checkpoint.size if self._checkpoints else 0
        self._messages_covered = 0
        self._lock = asyncio.Lock()
        # One thread, since a write goes on after its task is cancelled and has freed the lock.
        self._file_writer = ThreadPoolExecutor(1)

    async def open_log(self) -> None:
        """Replays the log's rest into the writer, or begins it. Refuses one that lost anything."""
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

    async def log_checkpoint(self) -> str:
        """Logs a checkpoint with the heads that changed, unless the log ends with such a one.

        Gives the checkpoint whose last leaf is that event, and which thereby binds those heads.
        """
        async with self._lock:
            bound = await self._log_heads()
            await self._save()
        return bound.signed_by(self._log.key)

    async def publish(self) -> str:
        """Logs that such a checkpoint is published. While nothing happens, it is the same one."""
        async with self._lock:
            await self._catch_up()
            verifier = self._reader.verifier
            if (text := verifier.history.still_published(verifier.size)) is None:
                text = (await self._log_heads()).signed_by(self._log.key)
                await self._append(CheckpointLogged(text, published=True))
            await self._save()
        return text

    async def log_receipt(self, receipt: Receipt) -> None:
        """It checks the checkpoint, since one of another history would break the log for good."""
        encoded = msgspec.json.encode(receipt)
        checkpoint = Note.parse(receipt.text, "the receipt's checkpoint").checkpoint
        async with self._lock:
            await self._catch_up()
            history = self._reader.verifier.history
            is_ours = receipt.text == checkpoint.signed_by(self._log.key)
            if not (is_ours and history.binds_heads(checkpoint)):
                raise InputError("that receipt is for no checkpoint of this lab: get another")
            if len(encoded) > _MAX_RECEIPT_BYTES:
                raise InputError(f"a receipt has at most {_MAX_RECEIPT_BYTES:,} bytes")
            if sha256(encoded).hexdigest() not in history.receipts:
                await self._append(receipt)

    async def rotate_key(self) -> None:
        """Only for a judge that serves nobody: both keys must sign the whole log before it."""
        successor = make_next_key(self._folder, self._log.key)
        text = self._reader.verifier.checkpoint().signed_by(self._log.key, successor)
        self._log.stage(LAB_CHAIN, KeyRotated(str(successor.public), text))
        await self._log.flush(LAB_CHAIN)
        await self._catch_up()
        self._follow_keys()
        await self._save()

    async def _log_heads(self) -> Checkpoint:
        log, verifier = self._log, self._reader.verifier
        # The event must follow the very head that it lists for the lab's chain.
        await self._catch_up()
        while verifier.heads[LAB_CHAIN] != log.head(LAB_CHAIN):
            await log.flush(LAB_CHAIN)
            await self._catch_up()
        if verifier.history.heads_size != verifier.size - 1:
            await self._append(self._with_heads())
            fault_injection.reached("checkpoint.logged")
        return Checkpoint(log.ledger, *next(reversed(verifier.history.bound.items())))

    def _with_heads(self, *, reanchored: bool = False) -> CheckpointLogged:
        verifier = self._reader.verifier
        heads = heads_root(verifier.listed_heads(verifier.changed))
        return CheckpointLogged(self._signed(), reanchored=reanchored, heads=heads)

    async def _append(self, body: CheckpointLogged | Receipt) -> None:
        self._log.stage(LAB_CHAIN, body)
        await self._log.flush(LAB_CHAIN)
        await self._catch_up()

    def _on_replay(self, record: Record, sequence: int) -> None:
        self._log.recall(record, sequence)

    def _reanchor(self) -> None:
        """The checkpoint file is lost, so the log records that it may have lost its tail."""
        self._log.stage(LAB_CHAIN, self._with_heads(reanchored=True))

    def _follow_keys(self) -> None:
        log = self._log
        log.keys = self._reader.verifier.keys or log.keys
        if log.keys[-1] != log.key.public:
            log.key = switch_to_next_key(self._folder, log.keys[-1])

    async def _catch_up(self) -> None:
        written = self._log.messages_written
        await self._reader.catch_up(self._on_read)
        self._messages_covered = written

    def _on_read(self, record: Record, sequence: int) -> None:
        """A lab's only judge has folded the record already."""

    def _signed(self) -> str:
        return self._reader.verifier.checkpoint().signed_by(self._log.key)

    async def _save(self) -> None:
        if (size := self._reader.verifier.size) != self._signed_size:
            await self._write(self._signed(), size)
            self._signed_size = size

    async def _write(self, text: str, size: int) -> None:
        writing = self._file_writer.submit(replace_file, self._folder.checkpoint, text.encode())
        await asyncio.wrap_future(writing)

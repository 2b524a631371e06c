"""Keeps a judge's fold up to date with what the other judges write."""

import time
from collections import deque
from collections.abc import Callable

from scoreledger.errors import InputError, StoreError
from scoreledger.judge.checkpointer import Checkpointer
from scoreledger.judge.writer import LogWriter
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.records import Record
from scoreledger.ledger.store.key_value import post_checkpoint

type Listener = Callable[[Record, bool], None]  # a folded record, and whether another wrote it


class Follower(Checkpointer):
    """Its checkpoints also go to the servers, where readers find them."""

    def __init__(
        self, home: LabFolder, log: LogWriter, posted: Note | None, listener: Listener
    ) -> None:
        super().__init__(home, log, posted)
        self._listener = listener
        self._unfolded: deque[tuple[Record, int]] = deque()
        self._current_at = 0.0
        if posted is None or posted.checkpoint.size < self._signed_size:
            self._signed_size = 0  # so that the servers get the checkpoint too

    @property
    def size(self) -> int:
        return self._reader.verifier.size

    async def follow(self) -> None:
        """The fold then holds all that was stored before the call. Callers share one reading."""
        asked_at = time.monotonic()
        async with self._lock:
            if self._current_at <= asked_at:
                await self._catch_up()

    async def refresh_if_behind(self) -> None:
        await self.refresh()  # only a reading can tell whether another judge wrote

    async def _catch_up(self) -> None:
        began = time.monotonic()
        try:
            await super()._catch_up()
            while self._unfolded:
                record, sequence = self._unfolded.popleft()
                if is_foreign := not self._log.knows(record):
                    self._log.recall(record, sequence)
                self._listener(record, is_foreign)
        except StoreError:
            raise  # the next reading goes on from here
        except Exception as error:
            self._log.failure = error
            raise
        self._current_at = began

    def _on_replay(self, record: Record, sequence: int) -> None:
        super()._on_replay(record, sequence)
        self._listener(record, True)

    def _on_read(self, record: Record, sequence: int) -> None:
        self._unfolded.append((record, sequence))

    def _reanchor(self) -> None:
        raise InputError(
            "the servers hold a log but no checkpoint. If an `import` was cut off, run it again; "
            f"or else put the latest checkpoint that you have at {self._folder.checkpoint}"
        )

    async def _write(self, text: str, size: int) -> None:
        await super()._write(text, size)
        await post_checkpoint(self._log.connection, text, size)

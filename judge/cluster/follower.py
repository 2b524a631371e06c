"""Keeps a judge's fold abreast of what the other judges write."""

import time
from collections import deque
from collections.abc import Callable

from scoreledger.errors import InputError, StoreError
from scoreledger.judge.checkpointer import Checkpointer
from scoreledger.judge.writer import LogWriter
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.records import Record
from scoreledger.ledger.store.shared_values import post_checkpoint

type Listener = Callable[[Record, bool], None]  # a folded record, and whether another wrote it


class Follower(Checkpointer):
    """Its checkpoints also go to the servers, where readers find them."""

    def __init__(
        self, home: LabFolder, log: LogWriter, posted: Note | None, listener: Listener
    ) -> None:
        super().__init__(home, log, posted)
        self._listener = listener
        self._unchecked: deque[tuple[Record, int]] = deque()
        self._current_at = 0.0
        if posted is None or posted.checkpoint.size < self._signed_size:
            self._signed_size = 0

    @property
    def size(self) -> int:
        return self._reader.verifier.size

    async def follow(self) -> None:
        """The fold then holds all that was stored before the call. Callers share one reading."""
        asked_at = time.monotonic()
        async with self._turn:
            if self._current_at <= asked_at:
                await self._catch_up()

    async def _catch_up(self) -> None:
        began = time.monotonic()
        try:
            await super()._catch_up()
            while self._unchecked:
                record, sequence = self._unchecked.popleft()
                if is_foreign := not self._log.knows(record):
                    self._log.recall(record, sequence)
                self._listener(record, is_foreign)
        except StoreError:
            raise  # the next reading goes on from here
        except Exception as error:
            self._log.failure = error
            raise
        self._current_at = began

    def _recall(self, record: Record, sequence: int) -> None:
        super()._recall(record, sequence)
        self._listener(record, True)

    def _note(self, record: Record, sequence: int) -> None:
        super()._note(record, sequence)
        self._unchecked.append((record, sequence))

    def _reanchor(self) -> None:
        raise InputError(
            "the servers hold a log but no checkpoint. If an `import` was cut off, run it again; "
            f"or else put the latest checkpoint that you have at {self._folder.checkpoint}"
        )

    async def _keep(self, text: str, size: int) -> None:
        await super()._keep(text, size)
        await post_checkpoint(self._log.link, text, size)

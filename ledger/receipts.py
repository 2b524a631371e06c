"""A log's receipts, each for a checkpoint that is proved to be of that log, and what they cover."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from scoreledger.ledger import events as ev
from scoreledger.ledger.checkpoints import Note


class LoggedReceipt(NamedTuple):
    chain_index: int
    note: Note
    body: ev.Receipt

    @classmethod
    def of(cls, event: ev.Event) -> "LoggedReceipt":
        assert isinstance(event.body, ev.Receipt)
        return cls(event.index, Note.parse(event.body.text, event.place), event.body)

    @property
    def size(self) -> int:
        return self.note.checkpoint.size


class ReceiptIndex:
    def __init__(self) -> None:
        self.receipts: list[LoggedReceipt] = []
        self._growth = defaultdict[str, list[tuple[int, int]]](list)  # a log's size, a length

    def note_lengths(self, size: int, lengths: Mapping[str, int]) -> None:
        """The checkpoint of that size covers this many events of each of these chains."""
        for chain, length in lengths.items():
            if not (growth := self._growth[chain]) or growth[-1][1] != length:
                growth.append((size, length))

    def size_covering(self, chain: str, index: int) -> float:
        """A receipt of this size or more covers that event."""
        sizes = (size for size, length in self._growth.get(chain, ()) if length > index)
        return min(sizes, default=math.inf)


class WholeLogReceipts:
    """Takes every event of a whole log. A partial bundle's are proved by `ExcerptVerifier`."""

    def __init__(self) -> None:
        self.index = ReceiptIndex()
        self._size = 0
        self._grown: dict[str, int] = {}

    def add(self, event: ev.Event) -> None:
        self._size += 1
        self._grown[event.chain] = event.index + 1
        if isinstance(event.body, ev.Receipt):
            self.index.receipts.append(LoggedReceipt.of(event))
        elif isinstance(event.body, ev.CheckpointLogged) and event.body.heads:
            self.index.note_lengths(self._size, self._grown)
            self._grown = {}

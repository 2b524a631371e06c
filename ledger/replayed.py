"""A log that has been verified and folded, whether it came from a lab or from a bundle."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.errors import RedactedError
from scoreledger.ledger.events import Event, Redaction
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.keys import PublicKey
from scoreledger.ledger.payloads import MAX_BLOB_BYTES, MAX_PART_BYTES, Blob
from scoreledger.ledger.records import Record

type Visit = Callable[[Record, Event, LabState], None]  # the state has taken in the event


class Shelf(Protocol):
    """Blobs by ref. One that is missing, too large or changed raises VerificationError."""

    async def has(self, ref: str) -> bool: ...

    async def fetch(self, ref: str, most_bytes: int) -> Blob: ...

    async def check(self, ref: str) -> None: ...


@dataclass(frozen=True, eq=False)
class Payloads:
    """A shelf that does not give out what was redacted, even while it still holds it."""

    shelf: Shelf
    redacted: Mapping[str, Redaction]

    async def get(self, ref: str) -> bytes:
        """A part of a tree, or another small payload."""
        return await self._content(ref, MAX_PART_BYTES)

    async def get_submission(self, ref: str) -> bytes:
        return await self._content(ref, MAX_BLOB_BYTES)

    async def _content(self, ref: str, most_bytes: int) -> bytes:
        if redaction := self.redacted.get(ref):
            raise RedactedError(
                f"what this needs was redacted ({redaction.reason}, says {redaction.author})"
            )
        return (await self.shelf.fetch(ref, most_bytes)).content


@dataclass(frozen=True, kw_only=True)
class Replay:
    state: LabState
    keys: Sequence[PublicKey]  # the last is in force
    events: int
    last_time: float
    anchor: Note  # the lab's or the bundle's own checkpoint
    blobs: Payloads
    hidden: Payloads  # for `private_tree` and `hidden_tree`
    may_withhold: bool  # whether a `hidden_tree` may be absent
    anchored: Mapping[str, int]  # by chain: how many events a published checkpoint covers
    is_live: bool = False  # whether any runner is at work on the lab
    reads_hidden: bool = True  # at a URL, only a judge's credentials do
    bundled: Collection[str] = ()  # the refs of all that a bundle holds

    async def withholds(self, hidden_tree: str | None) -> bool:
        if not (hidden_tree and self.may_withhold) or hidden_tree in self.state.redacted:
            return False
        return not await self.hidden.shelf.has(hidden_tree)

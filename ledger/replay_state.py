"""What a replay of the log gives: the verified and folded whole, or a state to go on from."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.events import Event
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.public_keys import PublicKey
from scoreledger.ledger.receipts import ReceiptIndex
from scoreledger.ledger.records import Head, Record
from scoreledger.ledger.salted_payloads import PayloadReader
from scoreledger.ledger.verifier import Progress

type Visit = Callable[[Record, Event, LabState], None]  # the state has taken in the event


@dataclass(frozen=True, kw_only=True)
class Replay:
    """A log that has been verified and folded, whether it came from a lab or from a bundle."""

    state: LabState
    keys: Sequence[PublicKey]  # the last is in force
    heads: Mapping[str, Head]  # by chain
    events: int
    last_time: float
    anchor: Note  # the lab's or the bundle's own checkpoint
    blobs: PayloadReader
    hidden: PayloadReader  # for `private_tree` and `hidden_tree`
    may_withhold: bool  # whether a `hidden_tree` may be absent
    anchored: Mapping[str, int]  # by chain: how many events a published checkpoint covers
    is_live: bool = False  # whether any runner is at work on the lab
    reads_hidden: bool = True  # at a URL, only a judge's credentials do
    bundled: Collection[str] = ()  # the refs of all that a bundle holds
    registration: str | None = None  # the sweep whose registration file the bundle is
    receipts: ReceiptIndex | None = None  # those of a whole log are proved only by `verified`
    projections: Mapping[str, str] = field(default_factory=dict)  # a bundle's SQL. It is unsigned.

    async def content(self, ref: str, carried: bytes | None) -> bytes:
        """A payload, given what its event `carried` of it. Raises RedactedError if it is so."""
        if carried is None or ref in self.state.redacted:
            return await self.blobs.get_submission(ref)
        return carried

    async def withholds(self, hidden_tree: str | None) -> bool:
        if not (hidden_tree and self.may_withhold) or hidden_tree in self.state.redacted:
            return False
        return not await self.hidden.source.has(hidden_tree)


class ReplayState(NamedTuple):
    """A place in the log, with all that a reader had worked out by then."""

    message: int  # the last that was read
    progress: Progress
    state: LabState

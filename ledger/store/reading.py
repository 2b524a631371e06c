"""Replay joined to verification: the only ways in which records leave the store."""

from collections.abc import Callable, Iterable

from scoreledger.ledger.errors import VerificationError
from scoreledger.ledger.records import Record
from scoreledger.ledger.store import names
from scoreledger.ledger.store.jetstream import Message, get_message, last_sequence
from scoreledger.ledger.store.link import Attempts, Link
from scoreledger.ledger.store.replay import Cursor, replay
from scoreledger.ledger.verifier import ChainVerifier, LogVerifier

type Visitor = Callable[[Record, int], None]  # a record, and the number of its message


class LogReader:
    """Follows the whole log. What a visitor gathers is trustworthy once `catch_up` returns."""

    def __init__(
        self, link: Link, verifier: LogVerifier, after: int = 0, cursor: Cursor | None = None
    ) -> None:
        """`after` is the last message that the verifier has seen."""
        self.verifier = verifier
        self._link = link
        self._sequence = after
        self._cursor = cursor
        self._last: Record | None = None

    async def catch_up(
        self, visit: Visitor = lambda *_: None, on_message: Callable[[int], None] = lambda _: None
    ) -> None:
        last = await last_sequence(self._link) or 0
        async for _ in Attempts("read the log"):
            await self._read_to(last, visit, on_message)
            if self._sequence == last:
                break
            if not await _only_lags(self._link, self._sequence + 1, last):
                raise self._unreadable()
        self.verifier.finish()

    async def _read_to(self, last: int, visit: Visitor, on_message: Callable[[int], None]) -> None:
        """It stops at a gap."""
        async for batch in replay(self._link, ">", self._sequence, last, self._cursor):
            for message in batch:
                if message.seq != self._sequence + 1:
                    return
                for record in _records(self.verifier, message):
                    visit(record, message.seq)
                    self._last = record
                self._sequence = message.seq
                on_message(message.seq)

    def _unreadable(self) -> VerificationError:
        start = f"{self.verifier.size} events" if self._sequence else "the log's start"
        return VerificationError(
            f"the store has lost or damaged message {self._sequence + 1} of {names.EVENTS}, "
            f"after {self._last.place if self._last else start}"
        )


async def read_chain(link: Link, verifier: ChainVerifier, chain: str, visit: Visitor) -> None:
    """Visits one chain. What the visitor gathers is trustworthy once this returns."""
    last = await get_message(link, names.EVENTS, last_by_subj=names.chain_subject(chain))
    if last is None:
        return
    reached = 0
    async for _ in Attempts("read the log"):
        async for batch in replay(link, chain, reached, last.seq):
            for message in batch:
                for record in _records(verifier, message):
                    if record.envelope.chain != chain:
                        raise VerificationError(f"{record.place} is stored under {chain}")
                    visit(record, message.seq)
                reached = message.seq
        if reached == last.seq:
            break
        if not await _only_lags(link, last.seq, last.seq):
            raise VerificationError(f"the store has lost or damaged the end of {chain}")
    verifier.finish()


async def _only_lags(link: Link, missed: int, last: int) -> bool:
    """A replay comes from any replica. The leader knows whether a message is really lost."""
    if not link.is_shared or missed > last:
        return False
    return await get_message(link, names.EVENTS, seq=missed) is not None


def _records(verifier: ChainVerifier, message: Message) -> Iterable[Record]:
    data, where = message.data, f"message {message.seq} of {names.EVENTS}"
    if data.find(b"\n") == len(data) - 1:  # most hold one, and splitting looks at every byte
        return (verifier.add(data, where),)
    return (verifier.add(line, where) for line in data.splitlines(keepends=True))

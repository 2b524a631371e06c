"""Signs events, checks them against the fold, and stores each chain's in order."""

import asyncio
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field

from scoreledger.judge.key import JudgeKey
from scoreledger.ledger.events import Body, Event
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.payloads import Blob
from scoreledger.ledger.records import Head, Record, sign_record
from scoreledger.ledger.store.append import MAX_MESSAGE_BYTES, append
from scoreledger.ledger.store.link import Link


@dataclass(slots=True)
class _Tail:
    head: Head = field(default_factory=Head)
    stored: int = 0  # how many of the chain's events are on disk
    sequence: int = 0  # the number of the message that holds the last of those
    staged: deque[bytes] = field(default_factory=deque)
    sending: list[bytes] = field(default_factory=list)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class LogWriter:
    """`state` runs ahead of the disk: tell nobody of a staged event before `flush` returns."""

    def __init__(self, link: Link, key: JudgeKey) -> None:
        self.link = link
        self.key = key
        self.keys = [key.public]  # all that the lab has had
        self.ledger = ""
        self.state = LabState()
        self.messages_written = 0
        self._tails: defaultdict[str, _Tail] = defaultdict(_Tail)

    def recall(self, record: Record, sequence: int) -> None:
        """Takes in a record that is already on the log."""
        self.state.apply(record.event())
        self.ledger = record.envelope.ledger
        tail = self._tails[record.envelope.chain]
        tail.head, tail.stored, tail.sequence = record.head, record.envelope.index + 1, sequence

    def salted(self, content: bytes) -> Blob:
        return Blob.salted(content, self.key.salt_key)

    def stage(self, chain: str, body: Body, *payloads: Blob) -> Event:
        tail, now = self._tails[chain], time.time()
        record = sign_record(self.key, self.ledger, chain, tail.head, now, body, payloads)
        inline = {blob.ref: blob.content for blob in payloads}
        logged_at = record.envelope.time / 1e6
        event = Event(
            chain, tail.head.length, body.TYPE, logged_at, record.hash.hex(), body, inline
        )
        self.state.apply(event)
        tail.head = record.head
        tail.staged.append(record.line())
        return event

    async def flush(self, chain: str, through_index: int | None = None) -> None:
        """Events staged while one message is on its way share the next, and so one fsync."""
        tail = self._tails[chain]
        wanted = tail.head.length if through_index is None else through_index + 1
        while tail.stored < wanted:
            async with tail.turn:
                if tail.stored < wanted:
                    await self._send(chain, tail)

    async def flush_all(self) -> None:
        for chain in list(self._tails):
            await self.flush(chain)

    async def _send(self, chain: str, tail: _Tail) -> None:
        # A message whose sender was cancelled may have landed, so it is sent again as it was.
        if not tail.sending:
            size = 0
            while tail.staged and (not size or size + len(tail.staged[0]) <= MAX_MESSAGE_BYTES):
                size += len(tail.staged[0])
                tail.sending.append(tail.staged.popleft())
        tail.sequence = await append(self.link, chain, b"".join(tail.sending), tail.sequence)
        tail.stored += len(tail.sending)
        tail.sending = []
        self.messages_written += 1

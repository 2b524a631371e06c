"""Signs events, checks them against the fold, and stores each chain's in order."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import msgspec

from scoreledger.judge.key import JudgeKey
from scoreledger.ledger import attempt_proofs
from scoreledger.ledger.events import Body, Event
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.records import Head, Record, sign_record
from scoreledger.ledger.replay_state import ReplayState
from scoreledger.ledger.salted_payloads import Blob
from scoreledger.ledger.store.connection import NatsConnection
from scoreledger.ledger.store.log import (
    MAX_MESSAGE_BYTES,
    ConflictError,
    append,
    last_message_of,
    read_chain,
)
from scoreledger.ledger.verifier import ChainVerifier


class WriteLease:
    """A judge's right to write. In a folder, the one judge has it for as long as it runs."""

    def __init__(self, connection: NatsConnection) -> None:
        self._connection = connection

    def uptime(self) -> float:
        """A monotonic clock that stands still while no runner could be served."""
        return self._connection.uptime()

    async def held(self) -> None:
        """Returns once the judge may write."""


@dataclass(slots=True)
class _Tail:
    head: Head = field(default_factory=Head)
    stored: int = 0  # how many of the chain's events are on disk
    sequence: int | None = 0  # of the message that holds the last of those, once it is known


class _Tails(dict[str, _Tail]):
    def __init__(self, saved: Mapping[str, Head]) -> None:
        self._saved = saved

    def __missing__(self, chain: str) -> _Tail:
        head = self._saved.get(chain)
        tail = self[chain] = _Tail(head, head.length, None) if head else _Tail()
        return tail


@dataclass(slots=True)
class _Outbox:
    """Only a chain with events on their way has one, since a lab has very many chains."""

    staged: deque[bytes] = field(default_factory=deque)
    sending: list[bytes] = field(default_factory=list)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class LogWriter:
    """`state` runs ahead of the disk: tell nobody of a staged event before `flush` returns."""

    def __init__(
        self, connection: NatsConnection, key: JudgeKey, lease: WriteLease | None = None
    ) -> None:
        self.connection = connection
        self.key = key
        self.lease = lease or WriteLease(connection)
        self.keys = [key.public]  # all that the lab has had
        self.ledger = ""
        self.state = LabState()
        self.messages_written = 0
        self.failure: Exception | None = None  # after which `state` may never match the log
        self._tails = _Tails({})
        self._outboxes: defaultdict[str, _Outbox] = defaultdict(_Outbox)

    def resume(self, saved: ReplayState) -> None:
        """Only for a lab's one judge, before it recalls the records that follow."""
        self.ledger, self.state = saved.progress.ledger or "", saved.state
        self._tails = _Tails(saved.progress.heads)

    def head(self, chain: str) -> Head:
        """With what is staged."""
        return self._tails[chain].head

    def knows(self, record: Record) -> bool:
        return record.envelope.index < self._tails[record.envelope.chain].head.length

    def recall(self, record: Record, sequence: int) -> None:
        """Takes in a record that is already on the log."""
        if record.envelope.chain in self._outboxes:
            raise ConflictError(record.envelope.chain)
        self.state.apply(record.event())
        self.ledger = record.envelope.ledger
        tail = self._tails[record.envelope.chain]
        tail.head, tail.stored, tail.sequence = record.head, record.envelope.index + 1, sequence

    def salted(self, content: bytes) -> Blob:
        return Blob.salted(content, self.key.salt_key)

    def salted_json(self, value: object) -> Blob:
        return self.salted(msgspec.json.encode(value))

    def stage(self, chain: str, body: Body, *payloads: Blob) -> Event:
        tail, now = self._tails[chain], time.time()
        alias = None if tail.head.length else self._alias(chain)
        record = sign_record(self.key, self.ledger, chain, tail.head, now, body, payloads, alias)
        inline = {blob.ref: blob.content for blob in payloads}
        logged_at = record.envelope.time / 1e6
        event = Event(
            chain, tail.head.length, body.TYPE, logged_at, record.hash.hex(), body, inline
        )
        try:
            self.state.apply(event)
        except Exception as error:
            self.failure = error
            raise
        tail.head = record.head
        self._outboxes[chain].staged.append(record.line())
        return event

    def _alias(self, chain: str) -> str | None:
        episode_id = chain.removeprefix("episode.")
        proof = self.state.proofs.get(episode_id)
        return attempt_proofs.alias(proof, episode_id) if proof else None

    async def flush(self, chain: str, through_index: int | None = None) -> None:
        """Events staged while one message is on its way share the next, and so one fsync."""
        tail = self._tails[chain]
        wanted = tail.head.length if through_index is None else through_index + 1
        while tail.stored < wanted:
            outbox = self._outboxes[chain]
            async with outbox.lock:
                if tail.stored < wanted:
                    await self._send(chain, tail, outbox)

    async def flush_all(self) -> None:
        for chain in list(self._outboxes):
            await self.flush(chain)

    async def read_back(self, chain: str, visit: Callable[[Record, int], None]) -> None:
        """Verifies the chain as it is on disk, with all that was staged."""
        await self.flush(chain)
        verifier = ChainVerifier(self.keys, self.ledger)
        await read_chain(self.connection, verifier, chain, visit)

    async def _send(self, chain: str, tail: _Tail, outbox: _Outbox) -> None:
        staged = outbox.staged
        # A message whose sender was cancelled may have landed, so it is sent again as it was.
        if not outbox.sending:
            size = 0
            while staged and (not size or size + len(staged[0]) <= MAX_MESSAGE_BYTES):
                size += len(staged[0])
                outbox.sending.append(staged.popleft())
        await self.lease.held()
        try:
            if tail.sequence is None:
                tail.sequence = await last_message_of(self.connection, chain)
            tail.sequence = await append(
                self.connection, chain, b"".join(outbox.sending), tail.sequence
            )
        except Exception as error:
            self.failure = error
            raise
        tail.stored += len(outbox.sending)
        outbox.sending = []
        self.messages_written += 1
        if not staged:
            del self._outboxes[chain]

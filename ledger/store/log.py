"""Appends records to the log, and reads them back through a verifier."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from scoreledger.errors import VerificationError
from scoreledger.ledger.parallel_parsing import Batches, Lines, parsed_in_parallel
from scoreledger.ledger.records import Record
from scoreledger.ledger.store import names
from scoreledger.ledger.store.connection import NatsConnection, NoAnswerError, Retries
from scoreledger.ledger.store.jetstream import (
    NANOSECONDS,
    REQUEST_TIMEOUT_SEC,
    WRONG_LAST_SEQUENCE,
    Message,
    call,
    command,
    delivery_numbers,
    get_message,
    last_sequence,
    refused,
    send,
)
from scoreledger.ledger.verifier import ChainVerifier, LogVerifier

if TYPE_CHECKING:
    from nats.aio.msg import Msg

MAX_MESSAGE_BYTES = 512 * 2**10  # well under the server's limit, which headers count towards
_BATCH_MESSAGES = 2000
_BATCH_BYTES = 8 * 2**20
_CONSUMER_IDLE_SEC = 60
_EMPTY_PULLS_AT_END = 3
_TURNS_TO_SEND = 3  # of the event loop, until a request has left the client

type Visitor = Callable[[Record, int], None]  # a record, and the number of its message


class ConflictError(Exception):
    """Another writer extended the chain first."""


async def append(connection: NatsConnection, chain: str, records: bytes, after: int) -> int:
    """Stores whole records as one message, if the chain's last message is number `after`.

    Returns the new message's number once it is on disk. Keep one call in flight per chain: after
    a rejected message, the server would accept later ones behind a rival's.
    """
    subject = names.chain_subject(chain)
    headers = {"Nats-Expected-Last-Subject-Sequence": str(after)}
    async for _ in Retries("append to the log"):
        try:
            ack = await send(connection, subject, records, headers)
        except NoAnswerError:
            continue
        if ack.error is None:
            return ack.seq
        if ack.error.err_code not in WRONG_LAST_SEQUENCE:
            raise refused(ack.error)
        # Our own earlier attempt may have landed with its acknowledgement lost.
        successor = await get_message(connection, names.EVENTS, seq=after + 1, next_by_subj=subject)
        if successor is not None:
            if successor.data != records:
                raise ConflictError(chain)
            return successor.seq
    raise AssertionError("Retries raises when it gives up")


async def last_message_of(connection: NatsConnection, chain: str) -> int:
    """Its number, or 0 for a chain that has none."""
    last = await get_message(connection, names.EVENTS, last_by_subj=names.chain_subject(chain))
    return last.seq if last else 0


class Cursor:
    """Keeps a consumer from one reading to the next, since a cluster is slow to make one."""

    def __init__(self) -> None:
        self._kept: tuple[str, int, float] | None = None

    def keep(self, consumer: str, at: int) -> None:
        self._kept = consumer, at, time.monotonic() + _CONSUMER_IDLE_SEC / 2

    def take(self, at: int) -> str | None:
        kept, self._kept = self._kept, None
        return kept[0] if kept and kept[1] == at and time.monotonic() < kept[2] else None


class LogReader:
    """Follows the whole log. What a visitor gathers is trustworthy once `catch_up` returns."""

    def __init__(
        self,
        connection: NatsConnection,
        verifier: LogVerifier,
        after: int = 0,
        cursor: Cursor | None = None,
        connect_again: Callable[[], NatsConnection] | None = None,
    ) -> None:
        """`after` is the last message that the verifier has seen.

        Given `connect_again`, which is pickled, a second process fetches and parses the messages.
        """
        self.verifier = verifier
        self._connection = connection
        self._sequence = after
        self._cursor = cursor
        self._connect_again = connect_again
        self._last: Record | None = None

    async def catch_up(
        self, visit: Visitor, on_message: Callable[[int], None] = lambda _: None
    ) -> None:
        last = await last_sequence(self._connection) or 0
        async for _ in Retries("read the log"):
            with self.verifier.naming_damage():
                await self._read_to(last, visit, on_message)
            if self._sequence == last:
                break
            if not await _only_lags(self._connection, self._sequence + 1, last):
                raise self._unreadable()
        self.verifier.finish()

    async def _read_to(self, last: int, visit: Visitor, on_message: Callable[[int], None]) -> None:
        """It stops at a gap."""
        if self._connect_again:
            batches = parsed_in_parallel(
                partial(_connect_and_pull, self._connect_again, self._sequence, last)
            )
        else:
            batches = pull_lines(self._connection, ">", self._sequence, last, self._cursor)
        async with aclosing(batches):
            async for batch in batches:
                for message in batch:
                    if (number := message.number) != self._sequence + 1:
                        return
                    for line in message.lines:
                        visit(record := self.verifier.add(line, message_place(number)), number)
                        self._last = record
                    self._sequence = number
                    on_message(number)

    def _unreadable(self) -> VerificationError:
        start = f"{self.verifier.size} events" if self._sequence else "the log's start"
        return VerificationError(
            f"the store has lost or damaged message {self._sequence + 1} of {names.EVENTS}, "
            f"after {self._last.place if self._last else start}"
        )


async def read_chain(
    connection: NatsConnection, verifier: ChainVerifier, chain: str, visit: Visitor
) -> None:
    """Visits one chain. What the visitor gathers is trustworthy once this returns."""
    if not (last := await last_message_of(connection, chain)):
        return
    reached = 0
    async for _ in Retries("read the log"):
        async for batch in pull_lines(connection, chain, reached, last):
            with verifier.naming_damage():
                for message in batch:
                    for line in message.lines:
                        record = verifier.add(line, message_place(message.number))
                        if record.envelope.chain != chain:
                            raise VerificationError(f"{record.place} is stored under {chain}")
                        visit(record, message.number)
                    reached = message.number
        if reached == last:
            break
        if not await _only_lags(connection, last, last):
            raise VerificationError(f"the store has lost or damaged the end of {chain}")
    verifier.finish()


async def _only_lags(connection: NatsConnection, missed: int, last: int) -> bool:
    """A replay comes from any replica. The leader knows whether a message is really lost."""
    if not connection.is_shared or missed > last:
        return False
    return await get_message(connection, names.EVENTS, seq=missed) is not None


def message_place(message: int) -> str:
    return f"message {message} of {names.EVENTS}"


async def _connect_and_pull(
    connect: Callable[[], NatsConnection], after: int, last: int
) -> Batches:
    async with connect() as connection:
        async for batch in pull_lines(connection, ">", after, last):
            yield batch


async def pull_lines(
    connection: NatsConnection,
    chains: str | Sequence[str],
    after: int,
    last: int,
    cursor: Cursor | None = None,
) -> Batches:
    async for batch in pull_messages(connection, chains, after, last, cursor):
        yield [Lines(message.seq, _lines(message.data)) for message in batch]


def _lines(data: bytes) -> list[bytes | Record]:
    if data.find(b"\n") == len(data) - 1:  # most hold one, and splitting looks at every byte
        return [data]
    return [*data.splitlines(keepends=True)]


async def pull_messages(
    connection: NatsConnection,
    chains: str | Sequence[str],
    after: int,
    last: int,
    cursor: Cursor | None = None,
) -> AsyncIterator[list[Message]]:
    """Batches of the messages numbered above `after`, up to `last`. The chain ">" means all.

    The server skips a damaged message without a word, so this may end early or leave gaps.
    Nothing is verified here: `LogReader` and `read_chain` do that.
    """
    empty_pulls = 0
    async for _ in Retries("read the log"):
        if after >= last or empty_pulls >= _EMPTY_PULLS_AT_END:
            return
        kept = cursor.take(after) if cursor else None
        consumer = kept or await _create_consumer(connection, chains, after)
        with suppress(NoAnswerError):
            pulling = _in_background(_pull(connection, consumer, after, last))
            try:
                while (batch := await pulling) and (after := batch[-1].seq) < last:
                    # The server gathers the next batch while this one is worked through.
                    pulling = _in_background(_pull(connection, consumer, after, last))
                    for _ in range(_TURNS_TO_SEND):
                        await asyncio.sleep(0)
                    yield batch
            finally:
                pulling.cancel()
            if batch:
                yield [message for message in batch if message.seq <= last]
                delete = f"CONSUMER.DELETE.{names.EVENTS}.{consumer}"
                if cursor:
                    cursor.keep(consumer, after)
                elif connection.is_shared:  # it has no need to wait for the cluster to agree
                    await connection.tell(f"{connection.api}.{delete}", b"")
                else:
                    await call(connection, delete)
                return
            empty_pulls += 1


async def _pull(connection: NatsConnection, consumer: str, after: int, last: int) -> list[Message]:
    batch: list[Message] = []
    wanted = min(_BATCH_MESSAGES, last - after)

    def take(message: "Msg") -> bool:
        if not message.reply:  # a status message, which ends the batch
            return True
        batch.append(Message(sequence := delivery_numbers(message.reply)[1], message.data))
        return len(batch) == wanted or sequence >= last

    subject = f"{connection.api}.CONSUMER.MSG.NEXT.{names.EVENTS}.{consumer}"
    pull = {"batch": wanted, "max_bytes": _BATCH_BYTES, "no_wait": True, "expires": NANOSECONDS}
    await connection.request_many(subject, msgspec.json.encode(pull), REQUEST_TIMEOUT_SEC * 2, take)
    return batch


async def _create_consumer(
    connection: NatsConnection, chains: str | Sequence[str], after: int
) -> str:
    name = secrets.token_hex(8)
    # With a list of subjects, even of one, nats-server 2.10 takes a millisecond for each message.
    filters: dict[str, object] = (
        {"filter_subject": names.chain_subject(chains)}
        if isinstance(chains, str)
        else {"filter_subjects": list(map(names.chain_subject, chains))}
    )
    config = {
        "name": name,
        **filters,
        "deliver_policy": "by_start_sequence",
        "opt_start_seq": after + 1,
        "ack_policy": "none",
        "mem_storage": True,
        "num_replicas": 1,
        "inactive_threshold": _CONSUMER_IDLE_SEC * NANOSECONDS,
    }
    request = {"stream_name": names.EVENTS, "config": config}
    await command(connection, f"CONSUMER.CREATE.{names.EVENTS}.{name}", request)
    return name


def _in_background[T](work: Coroutine[None, None, T]) -> asyncio.Task[T]:
    """A reader that has met damage leaves it behind, and its failure is then nobody's concern."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task

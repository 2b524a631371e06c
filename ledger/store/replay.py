"""Reads messages back in order, through raw pull requests: thrice the speed of the client's own."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import suppress

import msgspec

from scoreledger.ledger.store import names
from scoreledger.ledger.store.jetstream import (
    NANOSECONDS,
    REQUEST_TIMEOUT_SEC,
    Message,
    call,
    command,
)
from scoreledger.ledger.store.link import Attempts, Link, NoAnswerError

_BATCH_MESSAGES = 2000
_BATCH_BYTES = 8 * 2**20
_CONSUMER_IDLE_SEC = 60
_EMPTY_PULLS_AT_END = 3
_TURNS_TO_SEND = 3  # of the event loop, until a request has left the client


class Cursor:
    """Keeps a consumer from one reading to the next, since a cluster is slow to make one."""

    def __init__(self) -> None:
        self._kept: tuple[str, int, float] | None = None

    def keep(self, consumer: str, at: int) -> None:
        self._kept = consumer, at, time.monotonic() + _CONSUMER_IDLE_SEC / 2

    def take(self, at: int) -> str | None:
        kept, self._kept = self._kept, None
        return kept[0] if kept and kept[1] == at and time.monotonic() < kept[2] else None


async def replay(
    link: Link, chain: str, after: int, last: int, cursor: Cursor | None = None
) -> AsyncIterator[list[Message]]:
    """Batches of the messages numbered above `after`, up to `last`. The chain ">" means all.

    The server skips a damaged message without a word, so this may end early or leave gaps.
    """
    empty_pulls = 0
    async for _ in Attempts("read the log"):
        if after >= last or empty_pulls >= _EMPTY_PULLS_AT_END:
            return
        consumer = (cursor and cursor.take(after)) or await _create_consumer(link, chain, after)
        with suppress(NoAnswerError):
            pulling = _in_background(_pull(link, consumer, after, last))
            try:
                while (batch := await pulling) and (after := batch[-1].seq) < last:
                    # The server gathers the next batch while this one is worked through.
                    pulling = _in_background(_pull(link, consumer, after, last))
                    for _ in range(_TURNS_TO_SEND):
                        await asyncio.sleep(0)
                    yield batch
            finally:
                pulling.cancel()
            if batch:
                yield [message for message in batch if message.seq <= last]
                if cursor:
                    cursor.keep(consumer, after)
                elif link.is_shared:  # it has no need to wait for the cluster to agree
                    await link.tell(f"{link.api}.CONSUMER.DELETE.{names.EVENTS}.{consumer}", b"")
                else:
                    await call(link, f"CONSUMER.DELETE.{names.EVENTS}.{consumer}")
                return
            empty_pulls += 1


def _in_background[T](work: Coroutine[None, None, T]) -> asyncio.Task[T]:
    """A reader that has met damage leaves it behind, and its failure is then nobody's concern."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


async def _create_consumer(link: Link, chain: str, after: int) -> str:
    name = secrets.token_hex(8)
    config = {
        "name": name,
        "filter_subject": names.chain_subject(chain),
        "deliver_policy": "by_start_sequence",
        "opt_start_seq": after + 1,
        "ack_policy": "none",
        "mem_storage": True,
        "num_replicas": 1,
        "inactive_threshold": _CONSUMER_IDLE_SEC * NANOSECONDS,
    }
    request = {"stream_name": names.EVENTS, "config": config}
    await command(link, f"CONSUMER.CREATE.{names.EVENTS}.{name}", request)
    return name


async def _pull(link: Link, consumer: str, after: int, last: int) -> list[Message]:
    batch: list[Message] = []
    wanted = min(_BATCH_MESSAGES, last - after)
    complete = asyncio.Event()

    def receive(ack_subject: bytes, data: bytes) -> None:
        if ack_subject:  # a status message, which ends the batch, has none
            batch.append(Message(_sequence(ack_subject), data))
        if not ack_subject or len(batch) == wanted or batch[-1].seq >= last:
            complete.set()

    pull = {"batch": wanted, "max_bytes": _BATCH_BYTES, "no_wait": True, "expires": NANOSECONDS}
    async with link.exchange(REQUEST_TIMEOUT_SEC * 2) as client, client.inbox_for(receive) as inbox:
        subject = f"{link.api}.CONSUMER.MSG.NEXT.{names.EVENTS}.{consumer}"
        await client.publish(subject, msgspec.json.encode(pull), reply=inbox)
        await complete.wait()
    return batch


def _sequence(ack_subject: bytes) -> int:
    tokens = ack_subject.split(b".")
    # $JS.ACK.[domain.account.]stream.consumer.deliveries.SEQUENCE.…
    return int(tokens[5 if len(tokens) == 9 else 7])

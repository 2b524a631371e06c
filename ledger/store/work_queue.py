"""JetStream's work queue, with a consumer for each set of labels that some episode needs."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from scoreledger.ledger.store import jetstream, names
from scoreledger.ledger.store.connection import NatsConnection, NoAnswerError

REDELIVERY_SEC = 15  # after the last word from the worker that has a ticket
_MOST_AT_ONCE = 1_000_000
_PULL = b'{"batch": 1, "no_wait": true}'
_PULL_WAIT_SEC = 2.0
_PREFIX = names.SUBJECTS[names.QUEUE]
_SETTINGS = {
    "storage": "file",
    "retention": "workqueue",
    "discard": "new",
    "max_msgs_per_subject": 1,  # so that a judge may queue again what its forerunner did
    "discard_new_per_subject": True,
}


class Delivery(NamedTuple):
    link: NatsConnection
    ack_subject: str
    data: bytes

    @property
    def times_delivered(self) -> int:
        tokens = self.ack_subject.split(".")
        return int(tokens[4 if len(tokens) == 9 else 6])

    async def keep(self) -> None:
        await self.link.tell(self.ack_subject, b"+WPI")

    async def finish(self) -> None:
        await self.link.tell(self.ack_subject, b"+ACK")

    async def give_back(self, after_sec: float) -> None:
        delay = b' {"delay": %d}' % (after_sec * jetstream.NANOSECONDS) if after_sec else b""
        await self.link.tell(self.ack_subject, b"-NAK" + delay)


def queue_name(labels: Iterable[str]) -> str:
    return sha256(" ".join(sorted(labels)).encode()).hexdigest()[:16]


async def ensure_queues(link: NatsConnection) -> None:
    await jetstream.create_if_missing(link, names.QUEUE, _SETTINGS)


async def ensure_queue(link: NatsConnection, queue: str) -> None:
    config = {
        "durable_name": queue,
        "filter_subject": f"{_PREFIX}.{queue}.>",
        "ack_policy": "explicit",
        "ack_wait": REDELIVERY_SEC * jetstream.NANOSECONDS,
        "max_ack_pending": _MOST_AT_ONCE,
        "max_waiting": _MOST_AT_ONCE,
    }
    request = {"stream_name": names.QUEUE, "config": config}
    await jetstream.command(link, f"CONSUMER.CREATE.{names.QUEUE}.{queue}", request)


async def enqueue(link: NatsConnection, queue: str, batch: str, name: str, data: bytes) -> None:
    await jetstream.store_once(link, names.QUEUE, f"{_PREFIX}.{queue}.{batch}.{name}", data)


async def withdraw(link: NatsConnection, batch: str) -> None:
    await jetstream.command(
        link, f"STREAM.PURGE.{names.QUEUE}", {"filter": f"{_PREFIX}.*.{batch}.*"}
    )


async def take(link: NatsConnection, queue: str) -> Delivery | None:
    """One that is lost on its way is delivered again in time."""
    arrival: asyncio.Future[Delivery | None] = asyncio.get_running_loop().create_future()

    def receive(ack_subject: bytes, data: bytes) -> None:
        if not arrival.done():  # a status message, such as "no messages", has no such subject
            arrival.set_result(Delivery(link, ack_subject.decode(), data) if ack_subject else None)

    with suppress(NoAnswerError):
        async with link.exchange(_PULL_WAIT_SEC) as client, client.inbox_for(receive) as inbox:
            subject = f"{link.api}.CONSUMER.MSG.NEXT.{names.QUEUE}.{queue}"
            await client.publish(subject, _PULL, reply=inbox)
            return await arrival
    return None

"""JetStream's work queue, with a consumer for each set of labels that some episode needs."""

from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple

from scoreledger.ledger.store import jetstream, names
from scoreledger.ledger.store.connection import NatsConnection, NoAnswerError

if TYPE_CHECKING:
    from nats.aio.msg import Msg

REDELIVERY_SEC = 15  # after the last word from the worker that has the message
_MOST_AT_ONCE = 1_000_000
_PULL = b'{"batch": 1, "no_wait": true}'
_PULL_WAIT_SEC = 2.0
_PREFIX = names.SUBJECTS[names.QUEUE]
_SETTINGS = {
    "storage": "file",
    "retention": "workqueue",
    "discard": "new",
    "max_msgs_per_subject": 1,  # so that a judge may queue again what the one before it did
    "discard_new_per_subject": True,
}


class Delivery(NamedTuple):
    """A message that a worker has taken. It comes again unless it is kept or finished in time."""

    connection: NatsConnection
    ack_subject: str
    data: bytes

    @property
    def times_delivered(self) -> int:
        return jetstream.delivery_numbers(self.ack_subject)[0]

    async def keep(self) -> None:
        await self.connection.tell(self.ack_subject, b"+WPI")

    async def finish(self) -> None:
        await self.connection.tell(self.ack_subject, b"+ACK")

    async def give_back(self, after_sec: float) -> None:
        delay = b' {"delay": %d}' % (after_sec * jetstream.NANOSECONDS) if after_sec else b""
        await self.connection.tell(self.ack_subject, b"-NAK" + delay)


def queue_name(labels: Iterable[str]) -> str:
    return sha256(" ".join(sorted(labels)).encode()).hexdigest()[:16]


async def ensure_queue_stream(connection: NatsConnection) -> None:
    await jetstream.create_if_missing(connection, names.QUEUE, _SETTINGS)


async def ensure_queue(connection: NatsConnection, queue: str) -> None:
    config = {
        "durable_name": queue,
        "filter_subject": f"{_PREFIX}.{queue}.>",
        "ack_policy": "explicit",
        "ack_wait": REDELIVERY_SEC * jetstream.NANOSECONDS,
        "max_ack_pending": _MOST_AT_ONCE,
        "max_waiting": _MOST_AT_ONCE,
    }
    request = {"stream_name": names.QUEUE, "config": config}
    await jetstream.command(connection, f"CONSUMER.CREATE.{names.QUEUE}.{queue}", request)


async def enqueue(
    connection: NatsConnection, queue: str, batch: str, name: str, data: bytes
) -> None:
    await jetstream.store_once(connection, names.QUEUE, f"{_PREFIX}.{queue}.{batch}.{name}", data)


async def withdraw(connection: NatsConnection, batch: str) -> None:
    await jetstream.command(
        connection, f"STREAM.PURGE.{names.QUEUE}", {"filter": f"{_PREFIX}.*.{batch}.*"}
    )


async def take(connection: NatsConnection, queue: str) -> Delivery | None:
    """A delivery that is lost on its way is made again in time."""
    deliveries = []

    def receive(message: "Msg") -> bool:
        if message.reply:  # a status message, such as "no messages", has none
            deliveries.append(Delivery(connection, message.reply, message.data))
        return True

    subject = f"{connection.api}.CONSUMER.MSG.NEXT.{names.QUEUE}.{queue}"
    with suppress(NoAnswerError):
        await connection.request_many(subject, _PULL, _PULL_WAIT_SEC, receive)
    return deliveries[0] if deliveries else None

"""A connection to NATS that outlives the server at its other end."""

from __future__ import annotations

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, Self

from scoreledger.errors import StoreError
from scoreledger.ledger.store import names

if TYPE_CHECKING:
    from nats.aio.client import Client
    from nats.aio.msg import Msg
    from nats.aio.subscription import Subscription

OLDEST_SERVER = (2, 10)  # the first that can fsync before it acknowledges
_RETRY_FOR_SEC = 30.0  # outlasts a restart or a leader election
_CLOSE_WAIT_SEC = 2.0


class NoAnswerError(Exception):
    """A request got no reply. It may or may not have taken effect."""


class NatsConnection(ABC):
    """Connects when it is first used, and again whenever it finds the connection lost.

    The client library's own reconnection is off: a restarted server may have a new address.
    """

    api = names.JETSTREAM  # the prefix of JetStream's subjects
    is_shared = False  # whether its servers may be several, with replicas that lag

    def __init__(self) -> None:
        # Not at the top, so that a command can start the lab's judge before it loads nats-py.
        from nats import errors

        self._failures = (errors.Error, OSError)
        self._client: Client | None = None
        self._connecting = asyncio.Lock()
        self._waits: set[asyncio.Timeout] = set()
        self._handlers: dict[str, Callable[[Msg], Awaitable[None]]] = {}
        self._subscriptions: dict[str, Subscription] = {}
        self._lost_at: float | None = time.monotonic()
        self._downtime = 0.0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._client is not None:
            with suppress(*self._failures):
                await asyncio.wait_for(self._client.close(), _CLOSE_WAIT_SEC)

    def uptime(self) -> float:
        """A monotonic clock that stands still while the server is away."""
        return (self._lost_at or time.monotonic()) - self._downtime

    async def client(self) -> Client:
        if self._client is None or not self._client.is_connected:
            async with self._connecting:
                if self._client is None or not self._client.is_connected:
                    self._connection_lost()
                    self._client = await self._connect()
                    self._downtime = time.monotonic() - self.uptime()
                    self._lost_at = None
        return self._client

    async def serve(self, subject: str, handler: Callable[[Msg], Awaitable[None]]) -> None:
        """Subscribes, now and after every reconnection."""
        client = await self.client()
        self._handlers[subject] = handler
        with suppress(*self._failures):
            self._subscriptions[subject] = await client.subscribe(subject, cb=handler)

    async def stop_serving(self, subject: str) -> None:
        self._handlers.pop(subject, None)
        if subscription := self._subscriptions.pop(subject, None):
            with suppress(*self._failures):
                await subscription.unsubscribe()

    async def tell(self, subject: str, data: bytes) -> None:
        """Publishes a message whose loss does no harm."""
        with suppress(*self._failures, StoreError):
            await (await self.client()).publish(subject, data)

    async def request(
        self, subject: str, data: bytes, timeout: float, headers: dict[str, str] | None = None
    ) -> bytes:
        async with self.exchange(timeout) as client:
            return (await client.request(subject, data, timeout, headers=headers)).data

    async def request_many(
        self, subject: str, data: bytes, timeout: float, take: Callable[[Msg], bool]
    ) -> None:
        """Gives `take` each reply in order, until it says that this one was the last."""
        complete = asyncio.Event()

        async def receive(message: Msg) -> None:
            if not complete.is_set() and take(message):
                complete.set()

        async with self.exchange(timeout) as client:
            subscription = await client.subscribe(inbox := client.new_inbox(), cb=receive)
            try:
                await client.publish(subject, data, reply=inbox)
                await complete.wait()
            finally:
                if client.is_connected:
                    await subscription.unsubscribe()

    @asynccontextmanager
    async def exchange(self, timeout: float) -> AsyncIterator[Client]:
        """Raises NoAnswerError at the timeout, or as soon as the connection is lost."""
        client = await self.client()
        try:
            async with asyncio.timeout(timeout) as wait:
                self._waits.add(wait)
                try:
                    yield client
                finally:
                    self._waits.discard(wait)
        except self._failures as error:
            from nats.errors import MaxPayloadError

            if isinstance(error, MaxPayloadError):
                raise StoreError("a message is larger than the NATS server accepts") from error
            raise NoAnswerError from error

    @abstractmethod
    async def _connect(self) -> Client:
        """Finds a server, and calls `_open`."""

    async def _open(self, url: str, role: str, **options: Any) -> Client:
        from nats.aio.client import Client

        client = Client()

        async def on_close() -> None:
            if client is self._client:
                self._connection_lost()

        await client.connect(
            url,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            error_cb=self._on_error,
            closed_cb=on_close,
            inbox_prefix=names.inbox_prefix(role),
            **options,
        )
        for subject, handler in list(self._handlers.items()):
            self._subscriptions[subject] = await client.subscribe(subject, cb=handler)
        return client

    async def _on_error(self, error: Exception) -> None:  # noqa: B027
        """Every error that matters also reaches the request that it concerns."""

    def _connection_lost(self) -> None:
        self._lost_at = self._lost_at or time.monotonic()
        self._end_waits()

    def _end_waits(self) -> None:
        while self._waits:
            if not (wait := self._waits.pop()).expired():
                wait.reschedule(0)


class Retries:
    """Paces a retry loop, and raises when it has lasted too long.

    It is no generator, since asyncio would start a task to close each one that is left early.
    """

    def __init__(self, goal: str) -> None:
        self._goal = goal
        self._began: float | None = None
        self._waited, self._pause = 0.0, 0.005

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> None:
        if self._began is not None:
            await asyncio.sleep(self._pause)
            # One attempt counts for little, so a process that was frozen still gets to retry.
            self._waited += min(time.monotonic() - self._began, _RETRY_FOR_SEC / 5)
            self._pause = min(self._pause * 1.2, 0.25)
        if self._waited >= _RETRY_FOR_SEC:
            failure = f"could not {self._goal} in {_RETRY_FOR_SEC:.0f} s"
            raise StoreError(f"{failure}: `scoreledger doctor` may say why")
        self._began = time.monotonic()

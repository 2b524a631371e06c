"""A connection to NATS that outlives the server at its other end."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from scoreledger.errors import StoreError
from scoreledger.ledger.store import names

if TYPE_CHECKING:
    from nats.aio.msg import Msg
    from nats.aio.subscription import Subscription

    from scoreledger.ledger.store.client import BulkClient

PATIENCE_SEC = 30.0  # outlasts a restart or a leader election
_CLOSE_WAIT_SEC = 2.0


class Endpoint(NamedTuple):
    url: str
    user: str
    password: str


class NoAnswerError(Exception):
    """A request got no reply. It may or may not have taken effect."""


class NatsConnection:
    """The client library's own reconnection is off: a restarted server has a new address."""

    api = names.JETSTREAM
    is_shared = False  # whether its servers may be several, with replicas that lag

    def __init__(
        self, locate: Callable[[], Endpoint | None], on_connect: Callable[[], None] = lambda: None
    ) -> None:
        # Not at the top, so that a command can start the lab's judge before it loads nats-py.
        from scoreledger.ledger.store import client

        self._library = client
        self._locate = locate
        self._on_connect = on_connect
        self._client: BulkClient | None = None
        self._connecting = asyncio.Lock()
        self._waits: set[asyncio.Timeout] = set()
        self._handlers: dict[str, Callable[[Msg], Awaitable[None]]] = {}
        self._subscriptions: dict[str, Subscription] = {}
        self._lost_at: float | None = time.monotonic()
        self._downtime = 0.0

    async def __aenter__(self) -> NatsConnection:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._client is not None:
            with suppress(self._library.errors.Error, OSError):
                await asyncio.wait_for(self._client.close(), _CLOSE_WAIT_SEC)

    def uptime(self) -> float:
        """A monotonic clock that stands still while the server is away."""
        return (self._lost_at or time.monotonic()) - self._downtime

    async def client(self) -> BulkClient:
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
        with suppress(self._library.errors.Error):
            self._subscriptions[subject] = await client.subscribe(subject, cb=handler)

    async def stop_serving(self, subject: str) -> None:
        self._handlers.pop(subject, None)
        if subscription := self._subscriptions.pop(subject, None):
            with suppress(self._library.errors.Error):
                await subscription.unsubscribe()

    async def tell(self, subject: str, data: bytes) -> None:
        """For a message whose loss does no harm."""
        with suppress(self._library.errors.Error, OSError, StoreError):
            await (await self.client()).publish(subject, data)

    @asynccontextmanager
    async def exchange(self, timeout: float) -> AsyncIterator[BulkClient]:
        """Raises NoAnswerError at the timeout, or as soon as the connection is lost."""
        client = await self.client()
        try:
            async with asyncio.timeout(timeout) as wait:
                self._waits.add(wait)
                try:
                    yield client
                finally:
                    self._waits.discard(wait)
        except self._library.errors.MaxPayloadError as error:
            raise StoreError("a message is larger than the NATS server accepts") from error
        except (self._library.errors.Error, OSError) as error:
            raise NoAnswerError from error

    async def request(
        self, subject: str, data: bytes, timeout: float, headers: dict[str, str] | None = None
    ) -> bytes:
        async with self.exchange(timeout) as client:
            return await client.ask(subject, data, headers)

    async def _connect(self) -> BulkClient:
        async for _ in Retries("connect to the lab's server"):
            if endpoint := self._locate():
                with suppress(self._library.errors.Error, OSError):
                    return await self._open(endpoint)
        raise AssertionError("Attempts raises when it gives up")

    async def _open(self, endpoint: Endpoint) -> BulkClient:
        client = self._library.BulkClient()

        async def on_close() -> None:
            if client is self._client:
                self._connection_lost()

        await client.connect(
            endpoint.url,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            error_cb=self._note_error,
            closed_cb=on_close,
            **self._options(endpoint),
        )
        for subject, handler in list(self._handlers.items()):
            self._subscriptions[subject] = await client.subscribe(subject, cb=handler)
        self._on_connect()
        return client

    def _options(self, endpoint: Endpoint) -> dict[str, Any]:
        prefix = names.inbox_prefix(endpoint.user)
        return {"user": endpoint.user, "password": endpoint.password, "inbox_prefix": prefix}

    async def _note_error(self, error: Exception) -> None:
        """Every error that matters also reaches the request that it concerns."""

    def _connection_lost(self) -> None:
        self._lost_at = self._lost_at or time.monotonic()
        self._end_waits()

    def _end_waits(self) -> None:
        while self._waits:
            if not (wait := self._waits.pop()).expired():
                wait.reschedule(0)


class Retries:
    """Paces a retry loop, and raises when it has gone on too long.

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
            self._waited += min(time.monotonic() - self._began, PATIENCE_SEC / 5)
            self._pause = min(self._pause * 1.2, 0.25)
        if self._waited >= PATIENCE_SEC:
            raise StoreError(
                f"could not {self._goal} in {PATIENCE_SEC:.0f} s: `scoreledger doctor` may say why"
            )
        self._began = time.monotonic()

"""nats-py's client, with a short cut for replay. All use of its private names is here."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from scoreledger.ledger import startup

with startup.without_websockets():
    from nats.aio.client import Client

type Sink = Callable[[bytes, bytes], None]  # a message's reply subject, and its data


class BulkClient(Client):
    """The usual way to a subscriber parses headers and goes through a queue and a task, which
    takes as long as verifying and folding the event."""

    def __init__(self) -> None:
        super().__init__()
        self._sinks: dict[int, Sink] = {}

    @asynccontextmanager
    async def inbox_for(self, sink: Sink) -> AsyncIterator[str]:
        subscription = await self.subscribe(inbox := self.new_inbox())
        self._sinks[subscription._id] = sink
        try:
            yield inbox
        finally:
            del self._sinks[subscription._id]
            await subscription.unsubscribe()

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        if sink := self._sinks.get(sid):
            sink(reply, data)
        else:
            await super()._process_msg(sid, subject, reply, data, headers)

"""nats-py's client, with short cuts for replay and requests. All use of its private names is here.

Its usual way to a subscriber takes longer than it does to verify and fold an event.
"""

import asyncio
import itertools
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from scoreledger.system import startup

with startup.without_websockets():
    from nats import errors as errors
    from nats.aio.client import Client
    from nats.protocol.parser import AWAITING_CONTROL_LINE, Parser

type Sink = Callable[[bytes, bytes], None]  # a message's reply subject, and its data

# Its subscription, its reply subject, the size of any headers, and its whole size.
_DELIVERY = re.compile(rb"H?MSG [^ ]+ (\d+) (\$JS\.ACK[^ ]+) (?:(\d+) )?(\d+)\r\n")
_NO_RESPONDERS = b"NATS/1.0 503"


class BulkClient(Client):
    def __init__(self) -> None:
        super().__init__()
        self._sinks: dict[int, Sink] = {}
        self._ps = _BulkParser(self, self._sinks)
        self._answers: dict[bytes, asyncio.Future[bytes]] = {}  # by the subject of each
        self._answer_inbox = ""
        self._numbers = itertools.count()

    async def ask(self, subject: str, data: bytes, headers: dict[str, str] | None) -> bytes:
        """As `request`, but the caller sets the time limit."""
        if not self._answer_inbox:
            await self.subscribe(f"{(inbox := self.new_inbox())}.*", cb=_drop_late_answer)
            self._answer_inbox = inbox
        reply = f"{self._answer_inbox}.{next(self._numbers)}"
        key, answer = reply.encode(), asyncio.Future[bytes]()
        self._answers[key] = answer
        try:
            await self.publish(subject, data, reply, headers)
            return await answer
        finally:
            del self._answers[key]

    @asynccontextmanager
    async def inbox_for(self, sink: Sink) -> AsyncIterator[str]:
        subscription = await self.subscribe(inbox := self.new_inbox())
        self._sinks[subscription._id] = sink
        try:
            yield inbox
        finally:
            del self._sinks[subscription._id]
            if self.is_connected:
                await subscription.unsubscribe()

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        """What the usual parser reads for a sink must not wait in a queue, and be overtaken."""
        if sink := self._sinks.get(sid):
            sink(reply, data)
        elif answer := self._answers.get(bytes(subject)):
            _settle(answer, data, headers)
        else:
            await super()._process_msg(sid, subject, reply, data, headers)


def _settle(answer: asyncio.Future[bytes], data: bytes, headers: bytes | None) -> None:
    if answer.done():
        return
    if headers and headers.startswith(_NO_RESPONDERS):
        answer.set_exception(errors.NoRespondersError())
    else:
        answer.set_result(data)


async def _drop_late_answer(_: object) -> None:
    """Its caller has stopped waiting."""


class _BulkParser(Parser):
    """Takes a run of deliveries to sinks off the buffer, and leaves all else to the usual one."""

    def __init__(self, client: Client, sinks: dict[int, Sink]) -> None:
        super().__init__(client)
        self._sinks = sinks

    async def parse(self, data: bytes = b"") -> None:
        buffer, taken = self.buf, 0
        buffer.extend(data)
        if self._sinks and self.state == AWAITING_CONTROL_LINE:
            while line := _DELIVERY.match(buffer, taken):
                sid, reply, header_size, size = line.groups(b"0")
                if not (sink := self._sinks.get(int(sid))):
                    break
                start = line.end()
                if (end := start + int(size)) + 2 > len(buffer):
                    del buffer[:taken]
                    return
                sink(reply, bytes(buffer[start + int(header_size) : end]))
                taken = end + 2
            del buffer[:taken]
        await super().parse()

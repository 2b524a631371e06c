"""Requests in both directions over one socket, between a runner and a trial's process."""

import asyncio
import itertools
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

_LENGTH_BYTES = 4


class ChannelClosedError(Exception):
    """The other process has gone."""


class _Frame(msgspec.Struct, array_like=True):
    number: int
    is_reply: bool
    content: msgspec.Raw


class Channel[Incoming]:
    def __init__(
        self, streams: tuple[asyncio.StreamReader, asyncio.StreamWriter], incoming: Any
    ) -> None:
        self._reader, self._writer = streams
        self._decode = msgspec.msgpack.Decoder(incoming).decode
        self._numbers = itertools.count()
        self._replies: dict[int, asyncio.Future[msgspec.Raw | None]] = {}

    @classmethod
    async def over(cls, end: socket.socket, incoming: Any) -> "Channel[Incoming]":
        return cls(await asyncio.open_unix_connection(sock=end), incoming)

    async def ask[T](self, request: msgspec.Struct, kind: type[T]) -> T:
        if self._writer.is_closing():
            raise ChannelClosedError
        number = next(self._numbers)
        reply = self._replies[number] = asyncio.get_running_loop().create_future()
        try:
            self._send(number, False, request)
            if (content := await reply) is None:
                raise ChannelClosedError
        finally:
            del self._replies[number]
        return msgspec.msgpack.decode(content, type=kind)

    async def tell(self, request: msgspec.Struct) -> None:
        """Returns when it has been dealt with."""
        await self.ask(request, type(None))

    async def serve(self, answer: Callable[[Incoming], Awaitable[object]]) -> None:
        """Until the other end closes. An error in `answer` ends it too, and is raised."""

        async def reply(frame: _Frame) -> None:
            self._send(frame.number, True, await answer(self._decode(frame.content)))

        try:
            async with asyncio.TaskGroup() as answering:
                while frame := await self._receive():
                    if not frame.is_reply:
                        answering.create_task(reply(frame))
                    elif (waiting := self._replies.get(frame.number)) and not waiting.done():
                        waiting.set_result(frame.content)
                self._close()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            self._close()

    def _close(self) -> None:
        self._writer.close()
        for waiting in self._replies.values():
            if not waiting.done():
                waiting.set_result(None)

    async def _receive(self) -> _Frame | None:
        try:
            length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
            return msgspec.msgpack.decode(await self._reader.readexactly(length), type=_Frame)
        except (asyncio.IncompleteReadError, ConnectionError):
            return None

    def _send(self, number: int, is_reply: bool, content: object) -> None:
        if not self._writer.is_closing():
            frame = msgspec.msgpack.encode((number, is_reply, content))
            self._writer.write(len(frame).to_bytes(_LENGTH_BYTES) + frame)

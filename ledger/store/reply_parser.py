"""Hands the replies to a pull straight to their reader, four times faster than nats-py would.

It uses two private names of nats-py: a client's `_ps` and a subscription's `_id`.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from nats.aio.client import Client
from nats.protocol.parser import Parser

_MESSAGES = (b"MSG", b"HMSG")
_END = b"\r\n"

type Receiver = Callable[[str, bytes], None]  # a message's reply subject, and its data


class ReplyParser(Parser):
    """Cuts what the server sends into frames. nats-py gets those that no receiver is for."""

    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self.receivers: dict[bytes, Receiver] = {}  # by the id of a subscription
        self._unread = bytearray()

    @classmethod
    def install(cls, client: Client) -> None:
        """Before it connects."""
        client._ps = cls(client)

    async def parse(self, data: bytes = b"") -> None:
        unread, start = self._unread, 0
        unread += data
        while (line_end := unread.find(_END, start)) >= 0:
            # MSG subject id [reply] size, or HMSG subject id [reply] header-size size
            words, end, receive = bytes(unread[start:line_end]).split(), line_end + len(_END), None
            if words[0] in _MESSAGES:
                data_start = end + (int(words.pop(-2)) if words[0] == b"HMSG" else 0)
                end += int(words[-1]) + len(_END)
                if end > len(unread):
                    break
                if receive := self.receivers.get(words[2]):
                    reply = words[3].decode() if len(words) == 5 else ""
                    receive(reply, bytes(unread[data_start : end - len(_END)]))
            if receive is None:
                await super().parse(bytes(unread[start:end]))
            start = end
        del unread[:start]


@asynccontextmanager
async def replies_to(client: Client, receive: Receiver) -> AsyncIterator[str]:
    """Gives a new inbox, whose messages go to `receive` while the block lasts."""
    parser = client._ps
    assert isinstance(parser, ReplyParser)
    subscription = await client.subscribe(inbox := client.new_inbox())
    parser.receivers[id_ := b"%d" % subscription._id] = receive
    try:
        yield inbox
    finally:
        del parser.receivers[id_]
        if client.is_connected:
            await subscription.unsubscribe()

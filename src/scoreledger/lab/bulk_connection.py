"""The connection of the second process that fetches a long log."""

from collections.abc import Callable, Iterator
from io import BufferedReader
from socket import create_connection
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import urlsplit

import msgspec

from scoreledger.lab.embedded_server import EmbeddedServer, Role
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.services import connect_to
from scoreledger.ledger.store.connection import NatsConnection, NoAnswerError

if TYPE_CHECKING:
    from nats.aio.client import Client
    from nats.aio.msg import Msg

_ROLE: Role = "auditor"
_READ_BYTES = 2**18


def connect_in_bulk(lab: LabFolder) -> NatsConnection:
    """A pull may block, so it is only for a process that does nothing else."""
    return connect_to(lab, _ROLE) if isinstance(lab, RemoteLab) else _PlainPulls(lab)


class _PlainPulls(NatsConnection):
    """Gives each pull a plain socket, since nats-py takes four times as long for a message.

    A folder's server is on this machine, and needs no TLS. All else goes through nats-py.
    """

    def __init__(self, folder: LabFolder) -> None:
        self._server = EmbeddedServer(folder)
        self._usual = self._server.connect(_ROLE)
        super().__init__()

    async def _connect(self) -> "Client":
        return await self._usual.client()

    async def request_many(
        self, subject: str, data: bytes, timeout: float, take: Callable[["Msg"], bool]
    ) -> None:
        from nats.aio.msg import Msg

        client = await self.client()
        if (login := self._server.login(_ROLE)) is None:
            raise NoAnswerError
        url, inbox = urlsplit(login[0]), client.new_inbox()
        hello = {"user": _ROLE, "pass": login[1], "verbose": False, "headers": True}
        request = f"SUB {inbox} 1\r\nPUB {subject} {inbox} {len(data)}\r\n".encode() + data
        try:
            with create_connection((url.hostname, url.port or 0), timeout) as socket:
                socket.sendall(b"CONNECT %b\r\n%b\r\n" % (msgspec.json.encode(hello), request))
                with BufferedReader(socket.makefile("rb", 0), _READ_BYTES) as received:
                    for reply, content in read_messages(received):
                        if take(Msg(client, reply=reply, data=content)):
                            return
        except OSError as error:
            raise NoAnswerError from error
        raise NoAnswerError


def read_messages(received: BinaryIO) -> Iterator[tuple[str, bytes]]:
    """The reply subject and the data of each whole message that a NATS server sent."""
    # MSG subject id [reply] size, or HMSG subject id [reply] header-size size
    while (line := received.readline()).endswith(b"\n"):
        words = line.split()
        if words[0] in (b"MSG", b"HMSG"):
            start, size = int(words.pop(-2)) if words[0] == b"HMSG" else 0, int(words[-1])
            if len(content := received.read(size + 2)) < size + 2:
                return
            yield words[3].decode() if len(words) == 5 else "", content[start:size]

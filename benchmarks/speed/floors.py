"""What no judge that syncs and signs can beat on this machine."""

import asyncio
import secrets
import time

from benchmarks import synthetic
from scoreledger.lab.embedded_server import EmbeddedServer
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger.store import names
from scoreledger.ledger.store.jetstream import ensure_stream
from scoreledger.ledger.store.log import append

_MESSAGE = bytes(1600)  # a submission with its verdict
_ENVELOPE = bytes(400)


def synced_appends_per_second(place, count):
    """One after another, to a server with a lab's settings."""

    async def measure():
        chain, last = f"episode.{secrets.token_hex(16)}", 0
        async with server.connect("judge") as connection:
            await ensure_stream(connection, names.EVENTS)
            began = time.perf_counter()
            for _ in range(count):
                last = await append(connection, chain, _MESSAGE, last)
            return count / (time.perf_counter() - began)

    (folder := LabFolder(place)).create()
    with (server := EmbeddedServer(folder)).in_use():
        return asyncio.run(measure())


def signatures_per_second(count=2000):
    began = time.perf_counter()
    for _ in range(count):
        synthetic.KEY.sign(_ENVELOPE)
    return count / (time.perf_counter() - began)

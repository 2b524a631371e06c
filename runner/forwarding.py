"""Carries a connection from a sandbox to a port on this machine."""

import asyncio
from contextlib import closing, suppress

from scoreledger.runner.concurrency import in_background

_PIECE_BYTES = 2**16


async def forward(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str, port: int
) -> None:
    """A client that has only finished sending still gets its answer."""
    with closing(writer), suppress(OSError):
        answers, requests = await asyncio.open_connection(host, port)
        with closing(requests):
            async with in_background(_pump(reader, requests)):
                await _pump(answers, writer)


async def _pump(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    try:
        while piece := await source.read(_PIECE_BYTES):
            target.write(piece)
            await target.drain()
    finally:
        target.write_eof()

"""Fetches and verifies most of a long log in a second process, while the first one folds it."""

import asyncio
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from scoreledger.errors import ScoreledgerError, StoreError
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.services import connect_to
from scoreledger.ledger.records import Record
from scoreledger.ledger.store.log import LogReader
from scoreledger.ledger.verifier import LogVerifier, Progress, Signatures
from scoreledger.system import fast_start

_RECORDS_AT_ONCE = 64
_PIPE_BYTES = 2**20
_decode_records = msgspec.msgpack.Decoder(list[Record]).decode


class LogPart(NamedTuple):
    lab: LabFolder
    after: int  # the last message that was read before
    progress: Progress | None
    until: int  # it stops with the message that brings the log to this size, or at the log's end
    signatures: Signatures


class _FarEnoughError(Exception):
    pass


async def replay_in_parallel(
    part: LogPart, visit: Callable[[Record], None]
) -> tuple[int, Progress]:
    """Gives the last message read, and the progress by then. The server must be kept in use."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        pipesize=_PIPE_BYTES if sys.platform == "linux" else -1,
        start_new_session=True,
    ) as process:
        assert process.stdin and process.stdout
        try:
            pickle.dump(part, process.stdin)
            process.stdin.close()
            while isinstance(item := pickle.load(process.stdout), bytes):
                for record in _decode_records(item):
                    visit(record)
                await asyncio.sleep(0)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError) as error:
            raise StoreError("a process that was reading the log died: run this again") from error
        finally:
            process.kill()
    if isinstance(item, ScoreledgerError):
        raise item
    message, progress = item
    return message, progress


async def _read(part: LogPart) -> tuple[int, Progress]:
    verifier = LogVerifier(None, [], part.signatures)
    if part.progress:
        verifier.resume(part.progress)
    records, reached = list[Record](), part.after

    def pass_on(message: int) -> None:
        nonlocal reached
        reached = message
        if len(records) >= _RECORDS_AT_ONCE:
            _send(msgspec.msgpack.encode(records))
            records.clear()
        if verifier.size >= part.until:
            raise _FarEnoughError

    async with connect_to(part.lab, "auditor") as connection:
        reader = LogReader(connection, verifier, part.after)
        with suppress(_FarEnoughError):
            await reader.catch_up(lambda record, _: records.append(record), pass_on)
    verifier.finish()
    _send(msgspec.msgpack.encode(records))
    return reached, verifier.progress()


def _send(item: object) -> None:
    pickle.dump(item, sys.stdout.buffer)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    fast_start.begin()
    try:
        _send(asyncio.run(_read(pickle.load(sys.stdin.buffer))))
    except ScoreledgerError as error:
        _send(error)

"""Reads, parses and hashes a long log's lines in a second process, while the first one folds them.

That process decides nothing: the caller's verifier checks every record, and names any damage.
"""

import asyncio
import pickle
import subprocess
import sys
from collections.abc import AsyncGenerator, Callable
from itertools import batched

import msgspec

from scoreledger.errors import ScoreledgerError, StoreError
from scoreledger.ledger.records import Record, parse_record

WORTH_A_SECOND_PROCESS = 50_000  # events
_PIPE_BYTES = 2**20
_SENT_AT_ONCE = 128  # few enough to stay in the processor's cache


class Lines(msgspec.Struct, array_like=True, gc=False):
    """Those of a message, or of a part of a file."""

    number: int  # of the message, or of the first line
    lines: list[bytes | Record]


type Batches = AsyncGenerator[list[Lines]]

_decode_batch = msgspec.msgpack.Decoder(list[Lines]).decode


async def parsed_in_parallel(read: Callable[[], Batches]) -> Batches:
    """What `read` gives, with a record in place of each line that is one. `read` is pickled."""
    with subprocess.Popen(
        [sys.executable, "-P", "-c", f"import {__name__} as own; own.main()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        pipesize=_PIPE_BYTES if sys.platform == "linux" else -1,
        start_new_session=True,
    ) as process:
        assert process.stdin and process.stdout
        try:
            pickle.dump(read, process.stdin)
            process.stdin.close()
            while isinstance(item := pickle.load(process.stdout), bytes):
                yield _decode_batch(item)
                await asyncio.sleep(0)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError) as error:
            raise StoreError("a process that was reading the log died: run this again") from error
        finally:
            process.kill()
    if isinstance(item, ScoreledgerError):
        raise item


def main() -> None:
    try:
        asyncio.run(_send_parsed(pickle.load(sys.stdin.buffer)))
    except ScoreledgerError as error:
        _send(error)
    else:
        _send(None)


async def _send_parsed(read: Callable[[], Batches]) -> None:
    async for batch in read():
        for some in batched(batch, _SENT_AT_ONCE):
            parsed = [Lines(one.number, list(map(_parsed, one.lines))) for one in some]
            _send(msgspec.msgpack.encode(parsed))


def _parsed(line: bytes | Record) -> bytes | Record:
    try:
        return line if isinstance(line, Record) else parse_record(line)
    except ValueError:
        return line


def _send(item: bytes | ScoreledgerError | None) -> None:
    pickle.dump(item, sys.stdout.buffer)
    sys.stdout.buffer.flush()

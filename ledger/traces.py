"""The payload of a `trace` event: a batch of what an agent, its harness and its verifier wrote."""

import zlib
from collections.abc import Iterable
from typing import Any

import msgspec

from scoreledger.ledger.errors import VerificationError
from scoreledger.ledger.spec import Fields

MAX_BATCH_BYTES = 16 * 2**20  # unpacked

_GZIP = 16 + zlib.MAX_WBITS  # zlib's own gzip header holds no time and no name


class TraceEntry(Fields, frozen=True):
    type: str
    file: str | None = None  # from the trial's folder
    line: int | None = None  # from 1
    time: float | None = None  # Unix seconds
    step: int | None = None
    data: Any = None
    extra: dict[str, Any] | None = None  # the other keys of an agent's own event


_encoder = msgspec.json.Encoder()
_decoder = msgspec.json.Decoder(TraceEntry)


def pack(entries: Iterable[TraceEntry]) -> bytes:
    return zlib.compress(_encoder.encode_lines(entries), wbits=_GZIP)


def unpack(content: bytes) -> list[TraceEntry]:
    try:
        return _decoder.decode_lines(unpacked_lines(content))
    except (ValueError, RecursionError) as error:
        raise VerificationError(f"a trace holds a malformed entry: {error}") from error


def unpacked_lines(content: bytes) -> bytes:
    """The entries as JSON, one a line."""
    inflater = zlib.decompressobj(_GZIP)
    try:
        lines = inflater.decompress(content, MAX_BATCH_BYTES + 1)
    except zlib.error as error:
        raise VerificationError(f"a trace is not gzip: {error}") from error
    if len(lines) > MAX_BATCH_BYTES:
        raise VerificationError(f"a trace unpacks to more than {MAX_BATCH_BYTES:,} bytes")
    if not inflater.eof or inflater.unused_data:
        raise VerificationError("a trace is cut short, or has bytes after its end")
    return lines

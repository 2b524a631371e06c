"""The gzip in which traces and the bodies of model calls are stored."""

import zlib

from scoreledger.errors import VerificationError

_GZIP = 16 + zlib.MAX_WBITS  # zlib's own gzip header holds no time and no name


def pack(data: bytes) -> bytes:
    return zlib.compress(data, wbits=_GZIP)


def unpack(content: bytes, most_bytes: int, what: str) -> bytes:
    """It may come from a stranger, so it is unpacked no further than `most_bytes`."""
    inflater = zlib.decompressobj(_GZIP)
    try:
        data = inflater.decompress(content, most_bytes + 1)
    except zlib.error as error:
        raise VerificationError(f"{what} is not gzip: {error}") from error
    if len(data) > most_bytes:
        raise VerificationError(f"{what} unpacks to more than {most_bytes:,} bytes")
    if not inflater.eof or inflater.unused_data:
        raise VerificationError(f"{what} is cut short, or has bytes after its end")
    return data

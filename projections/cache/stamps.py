"""Tells whether a file still holds the bytes that it once did, mostly without reading it."""

import os
from hashlib import sha256

import msgspec

_CHUNK_BYTES = 2**20


class Stamp(msgspec.Struct, frozen=True, array_like=True):
    size: int
    digest: str
    identity: tuple[int, int, int]  # any write changes it, and so does a copy


def stamp(descriptor: int, earlier: Stamp | None = None) -> Stamp | None:
    """None unless the file begins with the bytes of `earlier`."""
    status = os.fstat(descriptor)
    identity = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    if earlier and (earlier.size, earlier.identity) == (status.st_size, identity):
        return earlier
    digest, offset = sha256(), 0
    for end in (earlier.size if earlier else 0, status.st_size):
        while offset < end:
            if not (chunk := os.pread(descriptor, min(_CHUNK_BYTES, end - offset), offset)):
                return None
            digest.update(chunk)
            offset += len(chunk)
        if earlier and end == earlier.size and digest.hexdigest() != earlier.digest:
            return None
    return Stamp(offset, digest.hexdigest(), identity)

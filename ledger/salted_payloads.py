"""Payloads: free text and files, which an event's body names by salted hash."""

import asyncio
import hmac
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from typing import NamedTuple, Protocol

from scoreledger.errors import RedactedError
from scoreledger.ledger.events import Redaction

SALT_BYTES = 16
MAX_INLINE_BYTES = 128 * 2**10  # larger payloads go to a blob stream
_MAX_PART_BYTES = 32 * 2**20  # of all but a submission
MAX_BLOB_BYTES = 2**30 + SALT_BYTES
_READS_IN_FLIGHT = 8

type Put = Callable[[bytes], str]  # stores content and gives its ref


class Blob(NamedTuple):
    """A payload as it is stored: its salt, then its content."""

    ref: str
    data: bytes

    @classmethod
    def of(cls, data: bytes) -> "Blob":
        return cls(sha256(data).hexdigest(), data)

    @classmethod
    def salted(cls, content: bytes, salt_key: bytes) -> "Blob":
        """The salt keeps a withheld payload from being guessed through its ref.

        Deriving it from the content under a secret lets equal content be stored once.
        """
        return cls.of(hmac.digest(salt_key, content, "sha256")[:SALT_BYTES] + content)

    @property
    def content(self) -> bytes:
        return self.data[SALT_BYTES:]


class BlobSource(Protocol):
    """Blobs by ref. One that is missing, too large or changed raises VerificationError."""

    async def has(self, ref: str) -> bool: ...

    async def fetch(self, ref: str, most_bytes: int) -> Blob: ...

    async def check(self, ref: str) -> None: ...


@dataclass(frozen=True, eq=False)
class PayloadReader:
    """Does not give out the content of what was redacted, even while its source still holds it."""

    source: BlobSource
    redacted: Mapping[str, Redaction]

    async def get(self, ref: str) -> bytes:
        """A part of a tree, or another small payload."""
        return await self._content(ref, _MAX_PART_BYTES)

    async def get_submission(self, ref: str) -> bytes:
        return await self._content(ref, MAX_BLOB_BYTES)

    async def blob(self, ref: str) -> Blob:
        """As it is stored, for a copy. The caller passes over what was redacted."""
        return await self.source.fetch(ref, MAX_BLOB_BYTES)

    async def check(self, ref: str) -> None:
        await self.source.check(ref)

    async def _content(self, ref: str, most_bytes: int) -> bytes:
        if redaction := self.redacted.get(ref):
            raise RedactedError(
                f"what this needs was redacted ({redaction.reason}, says {redaction.author})"
            )
        return (await self.source.fetch(ref, most_bytes)).content


async def read_ahead[R, T](
    refs: Iterable[R], get: Callable[[R], Awaitable[T]], at_once: int = _READS_IN_FLIGHT
) -> AsyncGenerator[T]:
    """Reads many blobs in order, without waiting for each before asking for the next."""
    reads = (asyncio.ensure_future(get(ref)) for ref in refs)
    in_flight = deque(islice(reads, at_once))
    try:
        while in_flight:
            content = await in_flight.popleft()
            in_flight.extend(islice(reads, 1))
            yield content
    finally:
        for read in in_flight:
            read.cancel()
        await asyncio.gather(*in_flight, return_exceptions=True)

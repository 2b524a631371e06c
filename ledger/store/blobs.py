"""Content-addressed blobs, stored in chunks that can never be overwritten."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future

from scoreledger.errors import VerificationError
from scoreledger.ledger.salted_payloads import MAX_BLOB_BYTES, Blob, Put
from scoreledger.ledger.store import names
from scoreledger.ledger.store.connection import NatsConnection
from scoreledger.ledger.store.jetstream import Message, get_message, store_once

CHUNK_BYTES = 512 * 2**10
_UPLOADS_IN_FLIGHT = 8
_MOST_REMEMBERED = 500_000  # refs; a worker runs for months


class BlobStore:
    def __init__(self, connection: NatsConnection, stream: str = names.BLOBS) -> None:
        self._connection = connection
        self._stream = stream
        self._stored: set[str] = set()

    async def put(self, blob: Blob) -> None:
        if blob.ref in self._stored:
            return
        # A short chunk marks the end. Chunk 0 goes last, so a blob that has it is whole.
        for number in reversed(range(len(blob.data) // CHUNK_BYTES + 1)):
            chunk = blob.data[number * CHUNK_BYTES : (number + 1) * CHUNK_BYTES]
            await store_once(self._connection, self._stream, self._subject(blob.ref, number), chunk)
        self._remember(blob.ref)

    async def get(self, ref: str) -> bytes:
        """The content of a blob, checked against its ref."""
        return (await self.fetch(ref, MAX_BLOB_BYTES)).content

    async def has(self, ref: str) -> bool:
        return ref in self._stored or await self._chunk(ref, 0) is not None

    async def check(self, ref: str) -> None:
        await self.fetch(ref, MAX_BLOB_BYTES)

    async def fetch(self, ref: str, most_bytes: int) -> Blob:
        chunks = []
        for number in range(most_bytes // CHUNK_BYTES + 1):
            if (message := await self._chunk(ref, number)) is None:
                raise VerificationError(f"blob {ref} is missing from {self._stream} or damaged")
            chunks.append(message.data)
            if len(message.data) < CHUNK_BYTES:
                break
        blob = Blob.of(b"".join(chunks))
        if blob.ref != ref:
            raise VerificationError(f"blob {ref} in {self._stream} was changed")
        self._remember(ref)
        return blob

    async def fill_from_thread[T](
        self, salt_key: bytes, work: Callable[[Put], T], thread: Executor | None = None
    ) -> T:
        """Runs blocking `work` in a thread. All that it puts is on disk when this returns."""
        loop = asyncio.get_running_loop()
        uploads: deque[Future[None]] = deque()
        abandoned = threading.Event()

        def put(content: bytes) -> str:
            if abandoned.is_set():
                raise asyncio.CancelledError
            blob = Blob.salted(content, salt_key)
            if blob.ref not in self._stored:
                uploads.append(asyncio.run_coroutine_threadsafe(self.put(blob), loop))
            if len(uploads) > _UPLOADS_IN_FLIGHT:
                uploads.popleft().result()
            return blob.ref

        try:
            result = await loop.run_in_executor(thread, work, put)
            while uploads:
                await asyncio.wrap_future(uploads.popleft())
            return result
        finally:
            abandoned.set()
            for upload in list(uploads):
                upload.cancel()

    async def _chunk(self, ref: str, number: int) -> Message | None:
        return await get_message(
            self._connection, self._stream, last_by_subj=self._subject(ref, number)
        )

    def _subject(self, ref: str, number: int) -> str:
        if len(ref) != 64 or not (ref.isascii() and ref.isalnum()):
            raise VerificationError(f"{ref[:80]!r} is not the ref of a blob")
        return f"{names.SUBJECTS[self._stream]}.{ref}.{number}"

    def _remember(self, ref: str) -> None:
        if len(self._stored) >= _MOST_REMEMBERED:
            self._stored.clear()
        self._stored.add(ref)

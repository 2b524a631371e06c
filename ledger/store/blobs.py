"""Content-addressed blobs, stored in chunks that can never be overwritten.

In a folder, many small blobs that come together go into packs. At a URL they do not, since every
worker would have to keep the index of the whole lab's packs.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import aclosing
from functools import cache

from scoreledger.errors import VerificationError
from scoreledger.ledger.salted_payloads import MAX_BLOB_BYTES, Blob, Put, read_ahead
from scoreledger.ledger.store import names
from scoreledger.ledger.store.connection import NatsConnection
from scoreledger.ledger.store.jetstream import Message, get_message, store_once, stream_state
from scoreledger.ledger.store.packs import MAX_PACKED_BYTES, PackStore, is_full
from scoreledger.ledger.store.uploads import Uploads

CHUNK_BYTES = 512 * 2**10
_MOST_LISTED = 20_000  # messages; with more, it is cheaper to ask for each new blob
_MOST_REMEMBERED = 500_000  # refs; a worker runs for months


class BlobStore:
    def __init__(self, connection: NatsConnection, stream: str = names.BLOBS) -> None:
        self._connection = connection
        self._stream = stream
        self._stored: set[str] = set()
        may_pack = stream == names.BLOBS and not connection.is_shared
        self._packs = PackStore(connection) if may_pack else None
        self._storing: dict[asyncio.Task[None], set[str]] = {}  # the refs of small blobs

    async def put(self, blob: Blob) -> None:
        if self._is_known(blob.ref):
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
        if self._is_known(ref) or await self._chunk(ref, 0) is not None:
            return True
        await self._refresh_packs()
        return self._is_packed(ref)

    async def check(self, ref: str) -> None:
        await self.fetch(ref, MAX_BLOB_BYTES)

    async def fetch(self, ref: str, most_bytes: int) -> Blob:
        data = None if self._is_packed(ref) else await self._read_chunks(ref, most_bytes)
        if data is None and self._packs is not None:
            data = await self._packs.read(ref)
        if data is None:
            raise VerificationError(f"blob {ref} is missing from {self._stream} or damaged")
        if (blob := Blob.of(data)).ref != ref:
            raise VerificationError(f"blob {ref} in {self._stream} was changed")
        self._remember(ref)
        return blob

    async def fill_from_thread[T](
        self, salt_key: bytes, work: Callable[[Put], T], thread: Executor | None = None
    ) -> T:
        """Runs blocking `work` in a thread. All that it puts is on disk when this returns."""
        uploads = Uploads()
        small: dict[str, Blob] = {}
        refresh_once = cache(lambda: uploads.start(self._refresh, is_full(small.values())).result())

        def put(content: bytes) -> str:
            uploads.check_wanted()
            blob = Blob.salted(content, salt_key)
            if self._is_known(blob.ref):
                return blob.ref
            if self._packs is None or len(blob.data) > MAX_PACKED_BYTES:
                uploads.start(self.put, blob)
            else:
                small[blob.ref] = blob
                if is_full(small.values()):
                    flush()
            return blob.ref

        def flush() -> None:
            uploads.start(self._put_small, [*small.values()], refresh_once())
            small.clear()

        def fill() -> T:
            result = work(put)
            if small:
                flush()
            return result

        return await uploads.run(fill, thread)

    async def _put_small(self, blobs: list[Blob], knows_all: bool) -> None:
        """The server cannot see that a packed blob is there already, so this has to look."""
        refs = {blob.ref for blob in blobs}
        while rivals := [task for task, theirs in self._storing.items() if refs & theirs]:
            await asyncio.wait(rivals)
        task = asyncio.current_task()
        assert task is not None and self._packs is not None
        self._storing[task] = refs
        try:
            if self._packs.exists and is_full(blobs):
                new = [blob for blob in blobs if not self._is_known(blob.ref)]
                if not knows_all:
                    found = await asyncio.gather(*(self._chunk(blob.ref, 0) for blob in new))
                    new = [blob for blob, one in zip(new, found, strict=True) if one is None]
                if new:
                    await self._packs.put(new)
            else:
                async with aclosing(read_ahead(blobs, self.put)) as puts:
                    async for _ in puts:
                        pass
        finally:
            del self._storing[task]

    async def _refresh(self, will_pack: bool) -> bool:
        """Learns what is packed. True if it also learned of all other blobs, for `knows_all`."""
        await self._refresh_packs()
        state = await stream_state(self._connection, self._stream) if will_pack else None
        if state is None or state.messages > _MOST_LISTED:
            return False
        first_chunks = f"{names.SUBJECTS[self._stream]}.*.0"
        state = await stream_state(self._connection, self._stream, first_chunks)
        for subject in state.subjects if state else ():
            self._remember(subject.split(".")[-2])
        return True

    def _is_known(self, ref: str) -> bool:
        return ref in self._stored or self._is_packed(ref)

    def _is_packed(self, ref: str) -> bool:
        return self._packs is not None and ref in self._packs

    async def _refresh_packs(self) -> None:
        if self._packs is not None:
            await self._packs.refresh()

    async def _read_chunks(self, ref: str, most_bytes: int) -> bytes | None:
        chunks = []
        for number in range(most_bytes // CHUNK_BYTES + 1):
            if (message := await self._chunk(ref, number)) is None:
                return None
            chunks.append(message.data)
            if len(message.data) < CHUNK_BYTES:
                break
        return b"".join(chunks)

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

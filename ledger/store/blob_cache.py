"""Keeps blobs in memory that are read again and again, as a task's files are for each episode."""

from scoreledger.ledger.salted_payloads import Blob
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.store.connection import NatsConnection

_MOST_BYTES = 16 * 2**20


class CachingBlobStore(BlobStore):
    """Not for a check of the store: it would miss damage since the first reading."""

    def __init__(self, connection: NatsConnection, stream: str) -> None:
        super().__init__(connection, stream)
        self._cached: dict[str, Blob] = {}
        self._cached_bytes = 0

    async def fetch(self, ref: str, most_bytes: int) -> Blob:
        if (blob := self._cached.get(ref)) and len(blob.data) <= most_bytes:
            return blob
        self._cached[ref] = blob = await super().fetch(ref, most_bytes)
        self._cached_bytes += len(blob.data)
        if self._cached_bytes > _MOST_BYTES:
            self._cached, self._cached_bytes = {}, 0
        return blob

"""A task's files are read from the store once."""

import pytest

from scoreledger.errors import VerificationError
from scoreledger.ledger.salted_payloads import Blob
from scoreledger.ledger.store import blob_cache, blobs, names
from scoreledger.ledger.store.blob_cache import CachingBlobStore
from tests.support.judge import judged_lab


async def test_blobs_are_kept_up_to_a_limit_and_for_their_own_stream(tmp_path, monkeypatch):
    async def get_message(*arguments, **selector):
        asked.append(selector)
        return await from_store(*arguments, **selector)

    asked, from_store = [], blobs.get_message
    monkeypatch.setattr(blobs, "get_message", get_message)
    monkeypatch.setattr(blob_cache, "_MOST_BYTES", 1000)
    small, large = Blob.salted(b"small", b"key"), Blob.salted(bytes(1000), b"key")
    async with judged_lab(tmp_path) as lab:
        store = CachingBlobStore(lab.connection, names.HIDDEN)
        for blob in (small, large):
            await store.put(blob)
        for blob, reads in ((small, 1), (small, 1), (large, 2), (small, 3)):
            assert (await store.get(blob.ref), len(asked)) == (blob.content, reads)
        with pytest.raises(VerificationError, match="missing"):
            await CachingBlobStore(lab.connection, names.BLOBS).get(small.ref)

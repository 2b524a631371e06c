"""Small blobs that share a message, on a real server."""

import asyncio
import os

import pytest

from scoreledger.errors import VerificationError
from scoreledger.ledger.salted_payloads import SALT_BYTES, Blob
from scoreledger.ledger.store import blobs, names, packs
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.store.jetstream import command, stream_state
from scoreledger.ledger.store.packs import MAX_PACKED_BYTES, PackStore
from tests.ledger.store.test_log import connection, server  # noqa: F401

# ruff: noqa: F811


def contents(count, size=100):
    return [os.urandom(size) for _ in range(count)]


async def fill(store, contents):
    return await store.fill_from_thread(b"salt", lambda put: list(map(put, contents)))


async def messages(connection):
    """How many there are of blobs on their own, and of packs."""
    return [(await stream_state(connection, one)).messages for one in (names.BLOBS, names.PACKS)]


@pytest.mark.parametrize(
    ("count", "size", "expected"),
    [
        (47, 100, [47, 0]),
        (100, 100, [4, 2]),
        (48, 18_000, [0, 1]),  # the longest subject
        (14, MAX_PACKED_BYTES - SALT_BYTES, [0, 2]),
        (14, MAX_PACKED_BYTES, [14, 0]),
    ],
)
async def test_many_small_blobs_share_messages(server, connection, count, size, expected):
    async with server.connect("runner") as runner, server.connect("auditor") as auditor:
        refs = await fill(BlobStore(runner), given := contents(count, size))
        assert await messages(connection) == expected
        reader = BlobStore(auditor)
        assert await asyncio.gather(*map(reader.get, refs)) == given
        assert await BlobStore(runner).has(refs[0])
        assert not await reader.has("0" * 64)


@pytest.mark.parametrize("most_listed", [0, 1000])
async def test_equal_content_is_stored_once(connection, monkeypatch, most_listed):
    monkeypatch.setattr(blobs, "_MOST_LISTED", most_listed)
    alone, packed = contents(48), contents(48)
    for half in (alone[:24], alone[24:]):
        await fill(BlobStore(connection), half)
    store = BlobStore(connection)
    await asyncio.gather(fill(store, packed * 2), fill(store, packed[::-1]))
    for again in (alone, packed, packed[:1], [*alone[:20], *packed, *alone[20:]]):
        await fill(BlobStore(connection), again)
        assert await messages(connection) == [48, 1]


async def test_a_reader_finds_a_later_pack_also_in_an_old_group(connection, monkeypatch):
    monkeypatch.setattr(packs, "_PACKS_PER_GROUP", 2)
    slow, busy, reader = PackStore(connection), PackStore(connection), BlobStore(connection)
    for writer in (*[busy] * 5, slow, busy):
        await writer.put([blob := Blob.salted(os.urandom(9), b"salt")])
        assert await reader.get(blob.ref) == blob.content


async def test_a_packed_blob_is_checked_against_its_ref(connection):
    await PackStore(connection).put([Blob("0" * 64, b"misnamed")])
    with pytest.raises(VerificationError, match="was changed"):
        await BlobStore(connection).get("0" * 64)
    with pytest.raises(VerificationError, match="is missing"):
        await BlobStore(connection).get("1" * 64)


async def test_hidden_blobs_are_never_where_a_runner_can_read(connection):
    refs = await fill(BlobStore(connection, names.HIDDEN), contents(48))
    assert await messages(connection) == [0, 0]
    assert not await BlobStore(connection).has(refs[0])


async def test_a_store_without_the_stream_of_packs_works(connection):
    await command(connection, f"STREAM.DELETE.{names.PACKS}")
    refs = await fill(BlobStore(connection), given := contents(48))
    assert await BlobStore(connection).get(refs[0]) == given[0]
    assert not await BlobStore(connection).has("0" * 64)

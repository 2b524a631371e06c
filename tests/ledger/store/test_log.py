from unittest.mock import AsyncMock

import pytest

from scoreledger.errors import VerificationError
from scoreledger.lab.embedded_server import EmbeddedServer
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger.salted_payloads import SALT_BYTES, Blob
from scoreledger.ledger.store import log, names
from scoreledger.ledger.store.blobs import CHUNK_BYTES, BlobStore
from scoreledger.ledger.store.connection import NoAnswerError
from scoreledger.ledger.store.jetstream import call, ensure_stream, last_sequence
from scoreledger.ledger.store.log import ConflictError, append, pull_messages
from tests.support.processes import kill


@pytest.fixture
def server(project):
    folder = LabFolder.at(project.lab)
    folder.create()
    with (server := EmbeddedServer(folder)).in_use():
        yield server


@pytest.fixture
async def connection(server):
    async with server.connect("judge") as connection:
        for stream in (names.EVENTS, *names.BLOB_STREAMS):
            await ensure_stream(connection, stream)
        yield connection


async def stored(connection, chain=">"):
    batches = pull_messages(connection, chain, 0, await last_sequence(connection))
    return [message.data async for batch in batches for message in batch]


async def test_an_append_whose_ack_was_lost_lands_once_and_a_rival_s_not_at_all(connection):
    first = await append(connection, "chain", b"first", 0)
    assert await append(connection, "chain", b"first", 0) == first
    with pytest.raises(ConflictError):
        await append(connection, "chain", b"rival", 0)
    await append(connection, "other", b"other", 0)
    await append(connection, "chain", b"second", first)
    assert await stored(connection, "chain") == [b"first", b"second"]
    await append(connection, "third", b"third", 0)
    assert await stored(connection, ["third", "chain"]) == [b"first", b"second", b"third"]


async def test_a_whole_replay_gives_no_list_of_subjects_which_is_slow_on_2_10(
    connection, monkeypatch
):
    await append(connection, "chain", b"first", 0)
    monkeypatch.setattr(log, "command", spy := AsyncMock(wraps=log.command))
    assert await stored(connection) == [b"first"]
    assert "filter_subjects" not in spy.call_args.args[2]["config"]


async def test_appends_and_replay_outlive_the_server(project, connection):
    messages, last = [b"%d" % n for n in range(2100)], 0
    for message in messages:
        last = await append(connection, "chain", message, last)
        if last % 700 == 0:
            assert kill(project.root, "server")
    assert await stored(connection) == messages


async def test_a_blob_of_any_size_comes_back_and_cannot_be_replaced(connection):
    for size in (SALT_BYTES, CHUNK_BYTES - 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 1):
        blob = Blob.salted(bytes(size - SALT_BYTES), b"salt")
        await BlobStore(connection).put(blob)
        await BlobStore(connection).put(Blob(blob.ref, b"x" * size))
        assert await BlobStore(connection).get(blob.ref) == blob.content
    await BlobStore(connection).put(Blob("0" * 64, b"misnamed"))
    with pytest.raises(VerificationError, match="was changed"):
        await BlobStore(connection).get("0" * 64)


async def test_history_cannot_be_deleted_and_a_stream_that_could_drop_it_is_refused(connection):
    await append(connection, "chain", b"kept", 0)
    assert (await call(connection, f"STREAM.PURGE.{names.EVENTS}")).error
    assert (await call(connection, f"STREAM.MSG.DELETE.{names.EVENTS}", {"seq": 1})).error
    config = (await call(connection, f"STREAM.INFO.{names.EVENTS}")).config
    await call(connection, f"STREAM.UPDATE.{names.EVENTS}", config | {"max_msgs": 5})
    with pytest.raises(VerificationError, match="could lose history"):
        await last_sequence(connection)


async def test_a_runner_can_neither_write_the_log_nor_read_hidden_data(server, connection):
    async with server.connect("runner") as runner:
        for subject in (names.chain_subject("chain"), f"$JS.API.STREAM.MSG.GET.{names.HIDDEN}"):
            with pytest.raises(NoAnswerError):
                await runner.request(subject, b"{}", 0.5)
        assert await last_sequence(runner) == 0

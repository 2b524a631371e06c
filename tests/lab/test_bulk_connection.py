import io

from benchmarks.large_lab import write_lab
from scoreledger.lab.bulk_connection import connect_in_bulk, read_messages
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.services import connect_to, store_in_use
from scoreledger.ledger.store import log
from tests.support.processes import kill

LIKE_A_FRAME = b"MSG a 1 1\r\nx\r\n"
SENT = [
    (b"INFO {}\r\nMSG chain 1 ack.1 14\r\n" + LIKE_A_FRAME + b"\r\n", ("ack.1", LIKE_A_FRAME)),
    (b"PING\r\nHMSG chain 1 ack.2 18 21\r\nNATS/1.0\r\nA: b\r\n\r\ntwo\r\n", ("ack.2", b"two")),
    (b"MSG chain 1 ack.3 0\r\n\r\n", ("ack.3", b"")),
    (b"HMSG inbox 1  16 16\r\nNATS/1.0 404\r\n\r\n\r\n", ("", b"")),
]


def test_a_connection_that_breaks_anywhere_gives_only_whole_messages():
    sent, whole = b"", []
    for frames, message in SENT:
        for end in range(len(frames)):
            assert list(read_messages(io.BytesIO(sent + frames[:end]))) == whole
        sent, whole = sent + frames, [*whole, message]
    assert list(read_messages(io.BytesIO(sent))) == whole


async def test_it_pulls_what_nats_py_does_also_past_the_server_s_death(project, monkeypatch):
    monkeypatch.setattr(log, "_BATCH_BYTES", 20_000)  # so that status messages end the batches
    with store_in_use(lab := LabFolder.at(project.lab)):
        last = await write_lab(lab, 2, 20)
        async with connect_to(lab, "auditor") as usual:
            batches = log.pull_messages(usual, ">", 0, last)
            expected = [message async for batch in batches for message in batch]
        async with connect_in_bulk(lab) as connection:
            batches = log.pull_messages(connection, ">", 0, last)
            found = await anext(batches)
            assert len(found) < last / 3
            assert kill(project.root, "server")
            found += [message async for batch in batches for message in batch]
    assert found == expected
    assert len(found) == last

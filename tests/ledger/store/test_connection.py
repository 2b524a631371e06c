import asyncio

from hypothesis import given
from hypothesis import strategies as st

from scoreledger.ledger.store.client import BulkClient

HEADERS = b"NATS/1.0\r\nNats-Expected-Last-Subject-Sequence: 1\r\n\r\n"
STATUS = b"NATS/1.0 404 No Messages\r\n\r\n"
CONTENTS = st.sampled_from([b"", b"x" * 300, b"\r\nMSG a 1 $JS.ACK.0 1\r\nx\r\n"])


def delivery(sid, reply, headers, data):
    sizes = b"%d %d" % (len(headers), len(headers + data)) if headers else b"%d" % len(data)
    words = [b"HMSG" if headers else b"MSG", b"subject", b"%d" % sid, reply, sizes]
    return b" ".join(filter(None, words)) + b"\r\n" + headers + data + b"\r\n"


@given(
    st.lists(st.tuples(st.sampled_from([1, 1, 2]), st.sampled_from([b"", HEADERS]), CONTENTS)),
    st.integers(1, 700),
)
def test_a_sink_gets_its_messages_whole_and_in_order_however_they_arrive(messages, chunk_size):
    sent = [(sid, b"$JS.ACK.%d" % n, *rest) for n, (sid, *rest) in enumerate(messages)]
    sent.append((1, b"", STATUS, b""))
    stream, received = (
        b"+OK\r\n".join(delivery(*one) for one in sent).replace(b"+OK\r\nH", b"H"),
        [],
    )

    async def receive():
        client = BulkClient()
        client._sinks[1] = lambda *message: received.append(message)
        for start in range(0, len(stream), chunk_size):
            await client._ps.parse(stream[start : start + chunk_size])

    asyncio.run(receive())
    assert received == [(reply, data) for sid, reply, _, data in sent if sid == 1]

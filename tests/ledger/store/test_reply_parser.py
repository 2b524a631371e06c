from itertools import batched

import pytest

from scoreledger.ledger.store.reply_parser import ReplyParser

LOOKS_LIKE_A_FRAME = b"MSG a 1 1\r\nx\r\n"
SENT = b"".join(
    [
        b"MSG chain 1 ack.1 14\r\n" + LOOKS_LIKE_A_FRAME + b"\r\n",
        b"PING\r\n",
        b"HMSG chain 1 ack.2 18 21\r\nNATS/1.0\r\nA: b\r\n\r\ntwo\r\n",
        b"MSG other 2 5\r\nother\r\n",
        b"MSG chain 1 ack.3 0\r\n\r\n",
        b"HMSG inbox 1  16 16\r\nNATS/1.0 404\r\n\r\n\r\n",
    ]
)


class Client(list):
    async def _process_ping(self):
        self.append("ping")

    async def _process_msg(self, id_, subject, reply, data, headers):
        self.append((id_, data))


@pytest.mark.parametrize("size", [1, 2, 7, 40, len(SENT)])
async def test_frames_arrive_whole_and_in_order_however_they_are_cut(size):
    parser = ReplyParser(seen := Client())
    parser.receivers[b"1"] = lambda *message: seen.append(message)
    for piece in batched(SENT, size):
        await parser.parse(bytes(piece))
    assert seen == [
        ("ack.1", LOOKS_LIKE_A_FRAME),
        "ping",
        ("ack.2", b"two"),
        (2, b"other"),
        ("ack.3", b""),
        ("", b""),
    ]

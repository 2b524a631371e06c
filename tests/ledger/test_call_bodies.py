import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scoreledger.errors import VerificationError
from scoreledger.ledger import call_bodies, gzipped
from scoreledger.ledger.call_bodies import Patch, RecentRequests, Request, masked_reply

_PARTS = [b"}", b",", b"]", b"},", b"}]", b"a" * 70, b"b" * 70 + b"},", b"c" * 70 + b"}]"]


def stored(bodies):
    """Each body as it reads back, and the bytes that each added."""
    recent, read_back, added = RecentRequests(), [], []
    for n, request in enumerate(map(Request, bodies)):
        recent.add(n, request, patch := recent.patch(request))
        base = b"" if patch.base is None else read_back[patch.base]
        read_back.append(Patch.unpack(patch.base, patch.pack()).applied_to(base))
        added.append(len(patch.added))
    return read_back, added


@given(st.lists(st.lists(st.sampled_from(_PARTS), max_size=12).map(b"".join), max_size=8))
def test_any_requests_read_back_as_they_were(bodies):
    assert stored(bodies)[0] == bodies


def test_a_moving_cache_mark_and_a_changing_header_cost_only_their_own_pieces():
    def request(turns):
        messages = [{"content": [{"text": f"{n:04}" * 250}]} for n in range(turns)]
        messages[-1]["content"][0]["cache_control"] = {"type": "ephemeral"}
        system = [{"text": f"request {turns}"}, {"text": "Be good. " * 1000}]
        return json.dumps({"messages": messages, "system": system, "tools": ["x" * 9000]}).encode()

    read_back, added = stored(bodies := [request(turns) for turns in range(1, 50)])
    assert read_back == bodies
    assert max(added[1:]) < 2300


def test_a_secret_is_masked_across_the_fragments_of_a_stream():
    def events(*fragments):
        return b"".join(b'data: {"delta":{"text":"%s"},"n":1}\n\n' % one for one in fragments)

    def mask(data):
        return data.replace(b"swordfish", b"*********")

    assert masked_reply(events(b'a \\"sw', b"ord", b"fish!"), mask) == events(
        b'a \\"**', b"***", b"****!"
    )


@pytest.mark.parametrize("content", [b"plain", gzipped.pack(b'["a"]\n'), gzipped.pack(b"[[1]]\n")])
def test_a_malformed_patch_is_refused(content):
    with pytest.raises(VerificationError):
        Patch.unpack(None, content)


def test_a_patch_cannot_copy_its_way_past_the_limit(monkeypatch):
    monkeypatch.setattr(call_bodies, "MAX_BODY_BYTES", 1000)
    with pytest.raises(VerificationError, match="over 1,000 bytes"):
        Patch(0, [(0, 100)] * 10**6, b"").applied_to(b"x" * 100)

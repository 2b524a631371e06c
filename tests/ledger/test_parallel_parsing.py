import os
from functools import partial

import psutil
import pytest

from benchmarks.verification import write_bundle
from scoreledger.errors import StoreError, VerificationError
from scoreledger.ledger import parallel_parsing, verifier
from scoreledger.ledger.bundle.contents import MAX_LINE_BYTES
from tests.support.bundles import Forgery, verify

LATE = 300  # a line beyond the first block


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    write_bundle(path := tmp_path_factory.mktemp("long") / "long.zip", 4, 50)
    return path


def in_parallel(monkeypatch):
    monkeypatch.setattr(parallel_parsing, "WORTH_A_SECOND_PROCESS", 0)


def test_a_second_process_parses_every_line_to_the_same_state(bundle, monkeypatch):
    alone = verify(bundle).replay
    in_parallel(monkeypatch)
    monkeypatch.setattr(verifier, "parse_record", None)  # so this process cannot
    helped = verify(bundle).replay
    assert (helped.events, helped.state) == (alone.events, alone.state)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (b'"payloads"', b'"payload"', f"line {LATE} of events.jsonl is damaged"),
        (b'"n":', b'"n":1', f"in line {LATE} of events.jsonl, was changed"),
        (b'"time":1', b'"time":2', f"in line {LATE} of events.jsonl, has a bad signature"),
        (b'"payloads":["', b'"payloads":["AAAA', "of episode.* carries a payload that"),
        (b"\n", b" " * MAX_LINE_BYTES, "has a line of over"),
    ],
    ids=["layout", "body", "envelope", "payload", "length"],
)
def test_damage_is_named_as_one_process_names_it(bundle, tmp_path, monkeypatch, old, new, fault):
    forgery = Forgery(bundle)
    forgery.lines[LATE - 1] = forgery.lines[LATE - 1].replace(old, new)
    path, children = forgery.save(tmp_path / "changed.zip"), psutil.Process().children()
    with pytest.raises(VerificationError, match=fault) as alone:
        verify(path)
    in_parallel(monkeypatch)
    with pytest.raises(VerificationError) as helped:
        verify(path)
    assert str(helped.value) == str(alone.value)
    assert set(psutil.Process().children()) <= set(children)


async def test_a_process_that_dies_is_not_taken_for_the_log_s_end():
    with pytest.raises(StoreError, match="died"):
        await anext(parallel_parsing.parsed_in_parallel(partial(os._exit, 0)))

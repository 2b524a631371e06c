"""Each fuzz target on its seeds, and on what once broke a parser. None of it needs atheris."""

import random
import re

import pytest

from scoreledger.errors import ScoreledgerError
from tests.fuzz import bundles, imports, signatures
from tests.fuzz.mutations import mutated
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_every_seed_is_accepted(name, tmp_path_factory):
    target = TARGETS[name]
    assert {target.accepts(seed, tmp_path_factory.mktemp(name)) for seed in target.seeds()} == {
        True
    }


def test_mutations_of_signed_events_get_past_the_signature_and_meet_the_rules(tmp_path):
    seed, chance, said = min(bundles.signed_seeds(), key=len), random.Random(0), []
    for _ in range(30):
        try:
            bundles.read_signed(mutated(seed, chance), tmp_path)
        except ScoreledgerError as error:
            said.append(str(error))
    assert any("breaks a rule" in text for text in said)
    assert not any("bad signature" in text for text in said)


def with_payload_twice():
    return re.sub(rb'"payloads":\[(.+)\]', rb'"payloads":[\1,\1]', signatures.record_seeds()[-1])


def at_time(microseconds, chain=b"episode"):
    time = rb'(?m)^(\{"chain": "%s.*"time": )\d+' % chain
    return re.sub(time, rb"\g<1>%d" % microseconds, bundles.signed_seeds()[0])


def with_schema(old, new):
    return imports.tide_file_seeds()[0].replace(old, new)


@pytest.mark.parametrize(
    ("name", "make", "said"),
    [
        ("record", with_payload_twice, "a payload twice"),
        ("record", lambda: b'{"envelope":' + b"[" * 50_000, "nested too deeply"),
        ("signed", lambda: at_time(10**400), "a time outside the years"),
        ("signed", lambda: at_time(10**400, b"lab"), "a time outside the years"),
        ("signed", lambda: at_time(2**63), "a time outside the years"),
        ("signed", lambda: at_time(-(2**63)), "a time outside the years"),
        ("zip", lambda: bundles.with_second_names(b"other"), "has a second name"),
        ("zip", lambda: bundles.with_second_names(b"blobs/"), "has a second name"),
        ("sqlite", lambda: with_schema(b"TABLE", b"TABL\xb4"), "as a tide store"),
    ],
)
def test_a_finding_is_refused_with_its_cause(name, make, said, tmp_path):
    with pytest.raises(ScoreledgerError, match=said):
        TARGETS[name].read(make(), tmp_path)

from itertools import combinations
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from scoreledger.errors import UpgradeNeededError, VerificationError
from scoreledger.judge.key import JudgeKey
from scoreledger.ledger import events as ev
from scoreledger.ledger.checkpoints import Checkpoint, Note, find_note
from scoreledger.ledger.merkle import MerkleTree
from scoreledger.ledger.verifier import LogVerifier
from tests.support.logs import KEY, Log, started, submission, verdict

OPENING = (started(), ev.AgentStarted(0), submission(0, 1))
LOG = Log(*OPENING, verdict(0, 0.5))
ANCHOR = Note.parse(LOG.checkpoint().signed_by(KEY), "the checkpoint")


def verify(lines, signatures="last", anchor=ANCHOR):
    verifier = LogVerifier(KEY.public, [anchor], signatures)
    with verifier.naming_damage():
        events = [verifier.add(line, f"line {n}").event() for n, line in enumerate(lines)]
    verifier.finish()
    return events


def test_a_whole_log_verifies():
    assert verify(LOG.lines())[-1].body == verdict(0, 0.5)


@pytest.mark.parametrize("number", [4, 6], ids=["within its chain", "last"])
@pytest.mark.parametrize("covered", [3, 7], ids=["in the tail", "under the checkpoint"])
def test_no_byte_of_a_record_can_change(number, covered):
    (start := Log()).records = LOG.records[:covered]
    anchor = Note.parse(start.checkpoint().signed_by(KEY), "the checkpoint")
    for position in range(len(LOG.lines()[number])):
        lines = list(map(bytearray, LOG.lines()))
        lines[number][position] ^= 1
        with pytest.raises(VerificationError):
            verify(map(bytes, lines), anchor=anchor)


@pytest.mark.parametrize("number", [4, 6])
def test_a_changed_signature_is_named_though_a_hash_finds_it(number):
    lines = LOG.lines()
    lines[number] = replace(LOG.records[number], signature=bytes(64)).line()
    with pytest.raises(VerificationError, match=f"in line {number}, has a bad signature"):
        verify(lines)


def test_only_a_check_of_every_signature_finds_one_that_the_key_s_holder_vouched_for():
    log = Log(started())
    log.key = SimpleNamespace(public=KEY.public, sign=lambda _: bytes(64))
    log.add("episode.e", ev.AgentStarted(0))
    tree = MerkleTree(record.hash for record in log.records)
    anchor = Note.parse(Checkpoint("a" * 32, tree.size, tree.root()).signed_by(KEY), "it")
    assert len(verify(log.lines(), "unhashed", anchor)) == 5
    with pytest.raises(VerificationError, match="has a bad signature"):
        verify(log.lines(), "every", anchor)


def test_logged_heads_are_those_that_changed_since_the_last():
    log = Log(*OPENING)
    log.add("lab", first := log.with_heads())
    log.add("episode.e", verdict(0, 0.5))
    assert set(log.verifier().changed) == {"lab", "episode.e"}
    log.add("lab", replace(log.with_heads(), heads=first.heads))
    with pytest.raises(VerificationError, match="history was rewritten"):
        log.verifier()


def test_no_record_can_be_dropped_repeated_or_moved():
    lines = LOG.lines()
    variants = [lines[:n] + lines[n + 1 :] for n in range(len(lines))]
    variants += [lines[: n + 1] + lines[n:] for n in range(len(lines))]
    for first, second in combinations(range(len(lines)), 2):
        variants.append(swapped := list(lines))
        swapped[first], swapped[second] = lines[second], lines[first]
    for variant in variants:
        with pytest.raises(VerificationError):
            verify(variant)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([line.replace(b":0.5,", b":99,") for line in LOG.lines()], r"3 \(verdict\).* was changed"),
        (LOG.lines()[:-1], r"tail is lost: it ends after event 2 \(submission\) of episode.e"),
        (Log(*OPENING, verdict(0, 99)).lines(), "history was rewritten"),
        (Log(*OPENING, key=JudgeKey(b"x" * 32)).lines(), "not signed by the key"),
        (Log(*OPENING, ledger="b" * 32).lines(), "another ledger"),
    ],
)
def test_the_error_names_the_fault_and_its_place(lines, message):
    with pytest.raises(VerificationError, match=message):
        verify(lines)


def test_an_event_from_a_later_release_verifies_and_asks_for_an_upgrade():
    class Novel(ev.Body, frozen=True):
        TYPE = "novel"

    log = Log(Novel())
    assert log.checkpoint().size == 4
    with pytest.raises(UpgradeNeededError, match="upgrade scoreledger"):
        log.records[-1].event()


def test_no_character_of_a_checkpoint_can_change():
    ANCHOR.check_signature(KEY.public)
    for position, character in enumerate(note := ANCHOR.text):
        changed = note[:position] + chr(ord(character) ^ 1) + note[position + 1 :]
        with pytest.raises(VerificationError):
            Note.parse(changed, "it").check_signature(KEY.public)


@pytest.mark.parametrize(
    "quote",
    [
        lambda text: f"Publish the scores\n\n{text}\nSigned-off-by: Ana".replace("\n", "\r\n    "),
        lambda text: " ".join(text.replace("—", "--").split()),
        lambda text: "> " + text.replace("\n", "\n> "),
    ],
)
def test_a_checkpoint_is_found_however_it_was_quoted(quote):
    assert find_note(quote(ANCHOR.text), "the checkpoint") == ANCHOR

"""Each way to cheat with a bundle is caught, and named."""

import re
from base64 import b64encode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from scoreledger import ScoreledgerError, VerificationError
from scoreledger.judge.key import JudgeKey
from scoreledger.ledger import events as ev
from scoreledger.ledger.checkpoints import Note, find_note
from scoreledger.ledger.public_keys import PublicKey
from scoreledger.ledger.records import parse_record
from tests.support.bundles import EXAMPLE, Forgery, by_the_example, cut_to, verify
from tests.support.sandboxes import needs_bubblewrap

KINDS = ("whole", "sweep", "episode")
VERDICT = '"type":"verdict"'


@pytest.mark.parametrize("kind", KINDS)
def test_both_verifiers_accept_a_sound_bundle_even_repacked(scores, kind, tmp_path):
    path = Forgery(getattr(scores, kind)).save(tmp_path / "x.zip")
    replay = verify(path, scores.key.public, scores.published).replay
    assert list(replay.state.episodes) == scores.ids[: 1 if kind == "episode" else 3]
    assert by_the_example(path, scores.key.public) == replay.events


def test_the_example_is_short_and_stands_alone():
    lines = EXAMPLE.read_text().splitlines()
    assert len(lines) < 135
    assert not [line for line in lines if "import" in line and "scoreledger" in line]


def edit_score(forgery, scores):
    forgery.replace('"reward":0.75', '"reward":0.99')


def withhold_verdict(forgery, scores):
    del forgery.lines[forgery.find(VERDICT)]


def swap_submission(forgery, scores):
    [payload] = parse_record(forgery.lines[forgery.find('"type":"submission"')]).payloads
    forgery.replace(b64encode(payload).decode(), b64encode(payload[:16] + b"9.99").decode())


def strip_notes(forgery, scores):
    number = forgery.find(VERDICT)
    forgery.lines[number] = replace(parse_record(forgery.lines[number]), payloads=[]).line()


def reorder(forgery, scores):
    forgery.lines.insert(forgery.find(VERDICT) - 1, forgery.lines.pop(forgery.find(VERDICT)))


def repeat(forgery, scores):
    forgery.lines.insert(forgery.find(VERDICT), forgery.lines[forgery.find(VERDICT)])


def cut_tail(forgery, scores):
    del forgery.lines[forgery.find('"type":"dispute"') :]


def remove_episode(forgery, scores):
    forgery.drop(f'"chain":"episode.{scores.ids[0]}"')


def swap_scorer(forgery, scores):
    forgery.members[forgery.blob_with("def grade")] += b"\n# and more"


def remove_scorer(forgery, scores):
    del forgery.members[forgery.blob_with("def grade")]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("forge", "named"),
    [
        (edit_score, r"\(episode.graded\) of episode.* was changed after it was signed"),
        (withhold_verdict, "of episode.* event 3 was dropped"),
        (swap_submission, r"\(submission\) of episode.* it was swapped"),
        (strip_notes, r"\(verdict\) of episode.* has lost a payload that no redaction names"),
        (reorder, r"\(verdict\) of episode.* dropped or reordered"),
        (repeat, r"\(verdict\) of episode.* is repeated"),
        (cut_tail, "tail is lost|cut short"),
        (remove_episode, r"its episode \w+ \(attempt 0\) has no result: it was removed"),
        (swap_scorer, "changed or swapped: it is tests/score.py in the private_tree"),
        (remove_scorer, "missing from the bundle: it is tests/score.py"),
    ],
)
def test_a_forgery_without_the_key_is_named(scores, kind, forge, named, tmp_path):
    forge(forgery := Forgery(getattr(scores, kind)), scores)
    path = forgery.save(tmp_path / "x.zip")
    with pytest.raises(VerificationError, match=named):
        verify(path)
    with pytest.raises(Exception):  # noqa: B017
        by_the_example(path, scores.key.public)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=150)
@given(rng=st.randoms(use_true_random=True))
def test_no_byte_of_the_events_blobs_or_checkpoint_can_change(scores, tmp_path_factory, kind, rng):
    forgery = Forgery(getattr(scores, kind))
    members = forgery.members | {"events.jsonl": b"".join(forgery.lines)}
    name = rng.choice([*["events.jsonl"] * 3, "checkpoint", rng.choice(sorted(members))])
    changed = bytearray(members[name])
    changed[rng.randrange(len(changed))] ^= rng.randrange(1, 256)
    forgery.members[name] = bytes(changed)
    with pytest.raises(ScoreledgerError):
        verify(forgery.save(tmp_path_factory.getbasetemp() / "flipped.zip"))


def test_a_dispute_cannot_be_cut_from_a_partial_bundle(scores, tmp_path):
    (forgery := Forgery(scores.episode)).drop('"type":"dispute"')
    with pytest.raises(VerificationError, match=f"episode.{scores.ids[0]} was removed, cut short"):
        verify(forgery.save(tmp_path / "x.zip"))


def test_an_attempt_from_another_sweep_cannot_go_unreported(scores, tmp_path, project):
    (forgery := Forgery(scores.sweep)).drop(f'"chain":"episode.{scores.ids[2]}"')
    forgery.contents["excerpt"]["episodes"].remove(scores.ids[2])
    with pytest.raises(VerificationError, match=f"unreported: .* {scores.ids[2]}, attempt 2"):
        verify(forgery.save(tmp_path / "x.zip"))
    said = project.cli("verify", scores.episode).out
    assert "LEAVES OUT 2 other attempts" in said
    assert "the signer is unchecked" in said


def test_another_key_is_named(scores, tmp_path):
    (forgery := Forgery(scores.whole)).sign_again(JudgeKey(b"x" * 32))
    path = forgery.save(tmp_path / "x.zip")
    verify(path)
    with pytest.raises(VerificationError, match=r"not signed by the key .* but by another"):
        verify(path, scores.key.public)
    with pytest.raises(Exception):  # noqa: B017
        by_the_example(path, scores.key.public)


def test_nobody_signs_for_a_key_of_small_order():
    identity = b"\1" + bytes(31)
    assert not PublicKey(identity).signed(b"anything", identity + bytes(32))


def inflated(event):
    match event.body:
        case ev.Verdict(score=0.75):
            return replace(event.body, score=0.99)
        case ev.EpisodeGraded(reward=0.75):
            return replace(event.body, reward=0.99)
    return event.body


@pytest.mark.parametrize("is_partial", [False, True])
def test_a_history_signed_again_fails_against_a_published_checkpoint(scores, is_partial, tmp_path):
    (forgery := Forgery(scores.whole)).sign_again(scores.key, inflated)
    if is_partial:
        cut_to(forgery, scores.ids[0])
    path = forgery.save(tmp_path / "x.zip")
    verify(path, scores.key.public)
    with pytest.raises(VerificationError, match="history was rewritten"):
        verify(path, scores.key.public, scores.published)


def test_a_published_episode_cannot_be_hidden_behind_an_honest_root(scores, tmp_path):
    """The event that lists its head is in the Merkle tree, so not even the key would help."""
    forgery, hidden = Forgery(scores.sweep), f"episode.{scores.ids[2]}"
    plan, alias = f"sweep.{scores.other_sweep}", forgery.listed_as(scores.ids[2])
    for heads in forgery.contents["excerpt"]["heads"]:
        heads.pop(alias, None)
        heads.pop(plan, None)
    for chain in (hidden, plan):
        forgery.drop(f'"chain":"{chain}"')
    forgery.contents["excerpt"]["episodes"].remove(scores.ids[2])
    with pytest.raises(VerificationError, match="list of chains is not that of"):
        verify(forgery.save(tmp_path / "x.zip"), scores.key.public)


def test_a_report_of_a_partial_bundle_gives_a_checkpoint_that_the_bundle_proves(scores, project):
    card = project.cli("report", "--lab", scores.sweep, "--format", "markdown").out
    assert find_note(card, "the card").checkpoint == scores.published.checkpoint
    own = Note.parse(Forgery(scores.sweep).members["checkpoint"].decode(), "its own")
    with pytest.raises(VerificationError, match="never published its own"):
        verify(scores.sweep, None, own)


def withheld_verdict(event):
    return None if isinstance(event.body, ev.Verdict) and event.body.n == 2 else event.body


def other_digest(event):
    spec = getattr(event.body, "spec", None)
    return replace(event.body, spec=replace(spec, task_digest="0" * 64)) if spec else event.body


@pytest.mark.parametrize(
    ("change", "named"),
    [(withheld_verdict, "waits for every verdict"), (other_digest, "its scorer .* was swapped")],
)
def test_the_right_key_cannot_break_a_rule(scores, change, named, tmp_path):
    (forgery := Forgery(scores.whole)).sign_again(scores.key, change)
    with pytest.raises(VerificationError, match=named):
        verify(forgery.save(tmp_path / "x.zip"), scores.key.public)


@needs_bubblewrap
def test_only_an_audit_catches_a_judge_that_signed_a_wrong_score(scores, project):
    (forgery := Forgery(scores.whole)).sign_again(scores.key, inflated)
    path = forgery.save(project.root / "x.zip")
    verify(path, scores.key.public)
    said = project.cli("audit", path, "--key", scores.key.public, code=1).out
    assert re.search(r"submission 1 .* 0\.99 +0\.75 +MISMATCH", said)
    assert (
        f"signed 1 reward and 1 verdict that the scorer does not give, in {scores.ids[0][:8]}"
        in said
    )
    assert not project.lab.exists()

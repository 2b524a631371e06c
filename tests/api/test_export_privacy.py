"""A partial bundle tells nothing of other work, and a digest nothing of hidden files."""

import json
from hashlib import sha256
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from scoreledger import VerificationError
from scoreledger.judge.key import load_key
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger import events as ev
from scoreledger.ledger.attempt_proofs import VrfKey, series_of
from scoreledger.ledger.checkpoints import find_note
from scoreledger.runner.planning.plan import with_id
from scoreledger.runner.tasks.task import load_task
from tests.support.bundles import Forgery, by_the_example, cut_to, everything_in, verify
from tests.support.golden import GOLDEN, unpack_lab
from tests.support.project import Project

PRIVATE = ("unreleased", "acquisition", "unrelated-reason")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """`paper` is to be published. `mixed` has another attempt at it, beside private work."""
    project = Project(tmp_path_factory.mktemp("privacy"))
    public, private = project.task(), project.task("unreleased")
    agent = project.local("submit('0.5 shared-word')")
    project.cli("run", public, *agent, "--name", "paper")
    project.cli("run", public, private, *agent, "--name", "mixed", "--tag", "attempt=1")
    other = project.local("submit('0.25 other-word')", "other")
    project.cli("run", public, *other, "--name", "acquisition", "--tag", "for=acquisition")
    project.write("lab.checkpoint", project.cli("checkpoint").out)
    project.cli("redact", "--containing", "other-word", "--reason", "unrelated-reason")
    project.cli("redact", "--containing", "shared-word", "--reason", "in both tasks")
    assert "sweeps' names, from: mixed\n" in project.cli("export", "paper", "-o", "paper.zip").err
    project.cli("export", "--output", "whole.zip")
    episodes = project.sql("FROM episodes ORDER BY attempt")
    is_ours = [one["task"] == public and one["sweep"] != "acquisition" for one in episodes]
    return SimpleNamespace(
        project=project,
        bundle=project.root / "paper.zip",
        ids=[one["episode_id"] for one, ours in zip(episodes, is_ours, strict=True) if ours],
        others=[one for one, ours in zip(episodes, is_ours, strict=True) if not ours],
        key=load_key(LabFolder(project.lab)),
        published=find_note((project.root / "lab.checkpoint").read_text(), "lab.checkpoint"),
    )


def test_a_bundle_shows_only_the_amount_of_other_work(lab):
    hashes = [one["episode_id"] for one in lab.others]
    hashes += [one["task_digest"] for one in lab.others if one["task"] == "unreleased"]
    whole, shown = everything_in(lab.project.root / "whole.zip"), everything_in(lab.bundle)
    for text in (*PRIVATE, *hashes):
        assert text in whole
        assert text not in shown
    replay = verify(lab.bundle, lab.key.public, lab.published).replay
    assert list(replay.state.episodes) == lab.ids
    assert by_the_example(lab.bundle, lab.key.public) == replay.events
    said = lab.project.cli("verify", lab.bundle, "--checkpoint", "lab.checkpoint").out
    assert "none is left out; the lab also has 2 episodes with another task" in said
    assert "2 of 2 episodes had been planned by then" in said


def test_its_tables_have_its_own_episodes_and_their_redactions(lab):
    query = "SELECT episode_id, reason FROM corrections ORDER BY ALL"
    assert lab.project.rows("sql", query, "--lab", lab.bundle) == [
        {"episode_id": id_, "reason": "in both tasks"} for id_ in sorted(lab.ids)
    ]
    query = "SELECT sweep FROM episodes ORDER BY attempt"
    assert lab.project.rows("sql", query, "--lab", lab.bundle) == [
        {"sweep": "paper"},
        {"sweep": "mixed"},
    ]


def test_the_same_work_in_another_lab_has_other_hashes(lab, project):
    """So a reader who guesses a plan, and logs it too, finds nothing to compare."""

    def envelopes():
        lines = Forgery(project.root / "x.zip").lines
        return [json.loads(line)["envelope"] for line in lines if b'"chain":"sweep.' in line]

    found = []
    for folder in ("one", "two"):
        project.cli("run", project.task(), "--fake", "--lab", folder)
        project.cli("export", "--output", "x.zip", "--lab", folder)
        header, plan, _ = envelopes()
        [episode] = project.rows("sql", "SELECT episode_id FROM episodes", "--lab", folder)
        alias = Forgery(project.root / "x.zip").listed_as(episode["episode_id"])
        hashes = {header["chain"], header["body"], plan["body"], plan["series"], alias}
        found.append((episode, hashes))
    assert found[0][0] == found[1][0]
    assert found[0][1].isdisjoint(found[1][1])


def without_episode(lab, episode_id):
    (forgery := Forgery(lab.bundle)).drop(f'"chain":"episode.{episode_id}"')
    forgery.contents["excerpt"]["episodes"].remove(episode_id)
    return forgery


def test_a_like_attempt_cannot_be_withheld(lab, tmp_path):
    (forgery := without_episode(lab, lab.ids[1])).withhold(f'"id":"{lab.ids[1]}"')
    with pytest.raises(VerificationError, match="unreported: the bundle withholds the plan"):
        verify(forgery.save(tmp_path / "x.zip"))


def test_a_sweep_cannot_be_claimed_with_a_part_withheld(lab, tmp_path):
    forgery = Forgery(lab.bundle)
    chain = json.loads(forgery.lines[forgery.find('"name":"mixed"')])["envelope"]["chain"]
    forgery.contents["excerpt"]["sweeps"].append(chain.removeprefix("sweep."))
    with pytest.raises(VerificationError, match="withholds a plan of sweep"):
        verify(forgery.save(tmp_path / "x.zip"))


def test_an_episode_under_an_alias_cannot_pass_for_one_that_never_started(lab, tmp_path):
    forgery = Forgery(lab.bundle)
    forgery.drop(f'"chain":"episode.{lab.ids[1]}"')
    forgery.withhold('"type":"sweep.sealed"')
    with pytest.raises(VerificationError, match=f"episode.{lab.ids[1]} was removed"):
        verify(forgery.save(tmp_path / "x.zip"))


@pytest.mark.parametrize("name", ["paper.zip", "whole.zip"])
@pytest.mark.parametrize("kind", ["verdict", "series.key", "checkpoint"])
def test_no_other_body_can_be_withheld(lab, name, kind, tmp_path):
    (forgery := Forgery(lab.project.root / name)).withhold(f'"type":"{kind}"')
    with pytest.raises(VerificationError, match="has lost its body"):
        verify(forgery.save(tmp_path / "x.zip"))


def test_a_whole_lab_withholds_no_plan(lab, tmp_path):
    (forgery := Forgery(lab.project.root / "whole.zip")).withhold('"type":"sweep.episode"')
    with pytest.raises(VerificationError, match="has lost its body"):
        verify(forgery.save(tmp_path / "x.zip"))


def test_the_keys_holder_cannot_give_an_attempt_a_label_of_its_own(lab, tmp_path):
    """It would let them plan many attempts, and later show only the best."""

    def relabelled(event):
        if isinstance(event.body, ev.SweepEpisode) and event.body.spec.id == lab.ids[0]:
            proof = VrfKey(bytes(32)).prove(series_of(event.body.spec).encode())
            return replace(event.body, proof=proof)
        return event.body

    (forgery := Forgery(lab.project.root / "whole.zip")).sign_again(lab.key, relabelled)
    cut_to(forgery, lab.ids[0])
    with pytest.raises(VerificationError, match="lacks the label of its series"):
        verify(forgery.save(tmp_path / "x.zip"))


def test_a_lab_of_format_1_keeps_its_later_work_private(project):
    unpack_lab(project, golden := GOLDEN / "format-1")
    old = project.sql("FROM episodes WHERE evidence = 'judged'")[0]["episode_id"]
    project.cli("run", project.task("unreleased"), "--fake", "--name", "acquisition")
    said = project.cli("export", old, "--output", "x.zip").err
    assert "plans that an earlier release logged cannot be withheld" in said
    assert not [word for word in PRIVATE if word in everything_in(project.root / "x.zip")]
    project.cli("verify", "x.zip", "--checkpoint", golden / "published.txt")
    assert by_the_example(project.root / "x.zip", project.cli("key").out.strip())

    (forgery := Forgery(project.root / "x.zip")).withhold('"type":"sweep.episode"', '"proof"')
    forgery.withhold('"type":"sweep.episode"')
    with pytest.raises(VerificationError, match="has lost its body"):
        verify(forgery.save(project.root / "y.zip"))


def seeded(project, seed):
    project.write("seeded/tests/seed.txt", seed)
    return project.task("seeded", hidden=["tests/seed.txt"])


def test_a_hidden_seed_cannot_be_guessed_from_a_bundle(project):
    run = ("run", seeded(project, "7"), *project.local("submit(0.5)"))
    [planned] = project.rows(*run, "--dry-run")
    assert planned["episode_id"] is planned["task_digest"] is None
    project.cli(*run)
    project.cli("export", "--output", "x.zip")

    right_guess = load_task(project.root / "seeded")
    [spec] = verify(project.root / "x.zip").replay.state.specs.values()
    guessed_id = with_id(replace(spec, task_digest=right_guess.digest)).id
    shown = everything_in(project.root / "x.zip")
    assert not [one for one in (right_guess.digest, guessed_id) if one in shown]
    assert sha256(b"7").hexdigest() not in shown

    events = len(project.events())
    [again] = project.rows(*run, "--dry-run")
    assert (again["episode_id"], again["action"]) == (spec.id, "skip")
    assert again["open_digest"] == planned["open_digest"]
    assert len(project.events()) == events

    seeded(project, "8")
    [other] = project.rows(*run, "--dry-run")
    assert (other["action"], other["open_digest"]) == ("run", planned["open_digest"])
    assert other["task_digest"] != spec.task_digest


@pytest.mark.parametrize("flags", [(), ("--reveal",)])
def test_a_salted_digest_still_binds_the_files(project, flags):
    for name, seed in (("first", "7"), ("second", "8")):
        project.cli("run", seeded(project, seed), *project.local("submit(1)"), "--name", name)
        project.write("seeded/tests/extra.txt", "")
    project.cli("export", "--output", "x.zip", *flags)
    first, second = verify(project.root / "x.zip").replay.state.specs.values()
    tree = "hidden_tree" if flags else "private_tree"

    def swapped(event):
        if (spec := getattr(event.body, "spec", None)) is None:
            return event.body
        other = first if spec.id == second.id else second
        return replace(event.body, spec=replace(spec, **{tree: getattr(other, tree)}))

    (forgery := Forgery(project.root / "x.zip")).sign_again(
        load_key(LabFolder(project.lab)), swapped
    )
    with pytest.raises(VerificationError, match="not the one that its digest names"):
        verify(forgery.save(project.root / "y.zip"))


def test_a_stream_goes_on_from_a_step_with_hidden_files(project):
    stream = ("stream", "s", seeded(project, "7"), project.task(), *project.local("submit(1)"))
    project.cli(*stream)
    first, second = verify(project.lab).replay.state.specs.values()
    assert second.predecessor == first.id
    assert [row["action"] for row in project.rows(*stream, "--dry-run")] == ["skip", "skip"]

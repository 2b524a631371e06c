"""Proving, correcting and exchanging results from Python."""

import asyncio
import subprocess
import sys

import pytest

from scoreledger import (
    FakeExecutor,
    InputError,
    Lab,
    LocalExecutor,
    SecretsFoundError,
    VerificationError,
)
from scoreledger.judge.key import JudgeKey
from tests.support.bundles import Forgery
from tests.support.jobs import Job
from tests.support.sandboxes import needs_bubblewrap

LOWEST_WINS = "def grade(path): return {'reward': 1 - float(path.read_text())}"


@pytest.fixture(autouse=True)
def in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.root)


@needs_bubblewrap
def test_a_round_trip_inside_an_event_loop(project, monkeypatch):
    agent = {"command": project.agent("submit(0.75); submit(0.125)")}
    monkeypatch.setenv("SCORELEDGER_AUTHOR", "Ana")

    async def main(lab):
        id_ = (await lab.run(project.task(), agent)).episode_id
        published = {"key": lab.key(), "checkpoint": lab.checkpoint()}
        assert lab.export("scores.zip").episodes == 1
        verification = Lab("scores.zip").verify(**published)
        assert (verification.episodes, verification.key) == (1, published["key"])
        assert verification.key_checked and verification.checkpoint_checked
        assert Lab("scores.zip").audit(**published).outcome == "proved"

        assert lab.dispute(id_[:8], reason="too good") == [id_]
        project.write("numbers/tests/score.py", LOWEST_WINS)
        regraded = lab.regrade(task="numbers", reason="lower is better")
        assert (regraded.changes, regraded.complete) == ([(id_, "numbers", 0.75, 0.875)], True)
        lab.dispute([id_], reason="upheld", settle=True, author="Bo")
        assert lab.exclude(id_, reason="a trial run") == [id_]
        assert lab.exclude(id_, reason="a trial run") == []
        lab.export("scores.zip", id_)
        audit = Lab("scores.zip").audit(id_, **published)
        assert audit and audit.not_counted == [id_]
        assert [one.recomputed for one in audit.scores if one.kind == "grade"] == [0.75, 0.875]

        with pytest.warns(match="store keeps the redacted bytes"):
            assert lab.redact(id_, submission=0, reason="private").episodes == [id_]
        audit = lab.audit()
        assert (bool(audit), audit.outcome, audit.mismatched) == (False, "not proved", 0)
        assert lab.key(rotate=True) != published["key"]
        assert lab.verify(**published).events > verification.events

    with Lab(project.lab, executor=LocalExecutor()) as lab:
        asyncio.run(main(lab))
    assert project.column("SELECT author FROM corrections") == ["Ana", "Ana", "Bo", "Ana", "Ana"]


def test_a_bundle_is_read_and_nothing_is_added_to_it(project, scores):
    bundle = Lab(scores.episode, executor=FakeExecutor())
    verification = bundle.verify()
    assert (verification.left_out, verification.key_checked) == (scores.ids[1:], False)
    assert "the signer is unchecked" in str(verification)
    with pytest.warns(UserWarning, match="leaves out 2 other attempts") as warned:
        assert list(bundle.df("episode").episode_id) == scores.ids[:1]
    assert warned[0].filename == __file__
    assert bundle.events(scores.ids[0])[-1].type == "dispute"
    for change in (
        bundle.checkpoint,
        lambda: bundle.exclude(scores.ids[0], reason="low"),
        lambda: asyncio.run(bundle.run(project.task(), {"name": "b"})),
    ):
        with pytest.raises(InputError, match="A bundle can only be read"):
            change()


def test_an_export_warns_of_the_attempts_that_it_leaves_out(scored, scores):
    with pytest.warns(match="leaves out 2 other attempts"):
        Lab(scored.lab).export("one.zip", scores.ids[0])


def test_a_tilde_that_names_no_user_is_part_of_the_name(project):
    assert Lab("~nobody-here/lab").root == project.root / "~nobody-here/lab"
    project.cli("task", "new", "~nobody-here/mine")
    assert (project.root / "~nobody-here/mine/task.toml").exists()


def test_another_signer_and_a_changed_score_are_refused(scores):
    with pytest.raises(VerificationError, match="not signed by the key"):
        Lab(scores.whole).verify(key=str(JudgeKey(b"x" * 32).public))
    (forgery := Forgery(scores.whole)).replace('"reward":0.75', '"reward":0.99')
    with pytest.raises(VerificationError, match="changed after it was signed"):
        Lab(forgery.save("x.zip")).audit()


def test_a_bundle_s_code_needs_a_sandbox_unless_that_is_waived(project, scores):
    project.write("audit.py", f"from scoreledger import Lab; lab = Lab({str(scores.episode)!r})")
    bare = project.env | {"PATH": "", "DOCKER_HOST": f"unix://{project.root}/none"}
    code = "from audit import lab; print(lab.audit(unsafe_no_sandbox=True).outcome); lab.audit()"
    done = subprocess.run([sys.executable, "-c", code], env=bare, capture_output=True, text=True)
    assert done.stdout == "proved\n"
    assert "InputError: an audit runs someone else's code" in done.stderr


@pytest.mark.parametrize("to", ["bundle", "harbor", "csv"])
def test_an_export_stops_at_a_secret_until_it_is_redacted(scored, monkeypatch, to):
    monkeypatch.setenv("OTHER_API_KEY", secret := "too-good-to-be-true-42")
    lab = Lab(scored.lab)
    scored.cli("run", "numbers", *scored.local(f"submit('size {secret}')"))
    with pytest.raises(SecretsFoundError, match="scoreledger redact --secret") as caught:
        lab.export("out", to=to)
    [(id_, description)] = caught.value.secrets.items()
    assert description.startswith("$OTHER_API_KEY, in ")
    assert not (scored.root / "out").exists()
    assert lab.export("allowed", to=to, allow=id_).episodes == 4
    with pytest.warns(match="store keeps the redacted bytes") as warned:
        assert lab.redact(secret=id_, dry_run=True) == lab.redact(secret=[id_], reason="a leak")
    assert len(warned) == 1
    lab.export("out", to=to)


def test_jobs_are_imported_and_a_backup_is_restored(project):
    job = Job(project.root / "job")
    job.trial("task", 1)
    lab, path = Lab(project.lab), job.finish()
    assert [lab.import_results(path).episodes for _ in range(2)] == [1, 0]
    lab.export("backup.zip", backup=True)
    assert Lab("copy").import_results("backup.zip", key=lab.key()).episodes == 1
    assert list(Lab("copy").df("episode").reward) == [1]


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda lab, id_: lab.export("x.zip", []), "names is empty"),
        (lambda lab, id_: lab.regrade([], task="numbers", reason="why"), "names is empty"),
        (lambda lab, id_: lab.export("x.zip", to="excel"), "takes one of bundle"),
        (lambda lab, id_: lab.export("x.zip", id_, backup=True), "of the whole lab"),
        (lambda lab, id_: lab.export(None), "a path must be text"),
        (lambda lab, id_: lab.import_results(["job"]), "a path must be text"),
        (lambda lab, id_: lab.report(as_of=5), "as_of takes a datetime"),
        (lambda lab, id_: lab.exclude(None, reason="why"), "episodes must be text"),
        (lambda lab, id_: lab.exclude(7, reason="why"), "episodes must be text"),
        (lambda lab, id_: lab.exclude(id_, reason=None), "reason must be"),
        (lambda lab, id_: lab.dispute(id_, reason="why", settle=True), "no open dispute"),
        (lambda lab, id_: lab.redact(containing="0.75"), "reason must be"),
        (lambda lab, id_: lab.redact(containing="", reason="why"), "would match nearly all"),
        (lambda lab, id_: lab.redact(id_, submission="0", reason="why"), "must be a number"),
        (lambda lab, id_: lab.verify(key=""), "takes what `scoreledger key` prints"),
        (lambda lab, id_: lab.verify(key=b"key"), "key must be text"),
        (lambda lab, id_: lab.audit(checkpoint="nowhere"), "cannot read nowhere"),
    ],
)
def test_bad_arguments_are_refused_and_change_nothing(scored, scores, call, said):
    before = (scored.lab / "checkpoint").read_text()
    with pytest.raises(InputError, match=said):
        call(Lab(scored.lab), scores.ids[1])
    assert (scored.lab / "checkpoint").read_text() == before
    assert not (scored.root / "x.zip").exists()

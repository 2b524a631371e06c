"""An audit exits with 0 only if it has recomputed every score, whatever the publisher logs."""

import shutil
import subprocess
import sys
import zipfile

import pytest
from msgspec.structs import replace

from scoreledger.judge.key import load_key
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger import events as ev
from tests.support.bundles import Forgery
from tests.support.processes import leftovers
from tests.support.sandboxes import Ground, needs_bubblewrap

pytestmark = needs_bubblewrap
needs_uv = pytest.mark.skipif(not shutil.which("uv"), reason="uv is not installed")

NOT_PROVED = 3
SCORED = (ev.Verdict, ev.EpisodeGraded)


def forged(project, bundle, key, *changes):
    """Each change takes an event's body, and gives the new one or None."""

    def change(event):
        body = event.body
        for one in changes:
            body = body and one(body)
        return body

    (forgery := Forgery(bundle)).sign_again(key, change)
    return forgery.save(project.root / "forged.zip")


def forged_lab(project, *changes):
    project.cli("export", "--output", "x.zip")
    return forged(project, project.root / "x.zip", load_key(LabFolder(project.lab)), *changes)


def setting(kinds, **fields):
    return lambda body: replace(body, **fields) if isinstance(body, kinds) else body


def ruling(**rules):
    def change(body):
        if not isinstance(body, ev.SweepEpisode | ev.EpisodeStarted):
            return body
        return replace(body, spec=replace(body.spec, rules=replace(body.spec.rules, **rules)))

    return change


def scoring(old, new):
    def change(body):
        name = "score" if isinstance(body, ev.Verdict) else "reward"
        is_it = isinstance(body, SCORED) and getattr(body, name) == old
        return replace(body, **{name: new}) if is_it else body

    return change


def notes(rows):
    return " ".join(row["note"] for row in rows if row["result"] != "matches")


@pytest.mark.parametrize("output", ["table", "markdown", "json", "csv"])
def test_the_counts_come_first(project, scores, output):
    done = project.cli("audit", scores.episode, "--format", output)
    first = (done.err if output in ("json", "csv") else done.out).splitlines()[0]
    assert first.endswith("4 of 4 scores recomputed and matching, 0 mismatched, 0 not recomputed")


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (setting(ev.EpisodeGraded, runtime="python==3.99.0"), "the judge had python==3.99.0"),
        (setting(ev.EpisodeGraded, runtime="mine==1"), "nor a package of the task"),
        (ruling(audit_tolerance=1.0), "audit_tolerance is 1.0, and its task's is 0.0"),
        (ruling(scorer_timeout_sec=1e-9), "scorer_timeout_sec"),
        (ruling(recomputable=False), "not recomputable"),
    ],
)
def test_an_excuse_for_a_forged_score_proves_nothing(project, scores, change, note):
    bundle = forged(project, scores.whole, scores.key, scoring(0.75, 0.99), change)
    project.env["UV_PYTHON_DOWNLOADS"] = "never"
    done = project.cli("audit", bundle, "--format", "json", code=NOT_PROVED)
    assert done.err.startswith("NOT PROVED:")
    assert note in notes(done.rows)


def test_verify_says_that_it_recomputes_nothing(project, scores):
    assert "none was recomputed" in project.cli("verify", scores.whole).out


def test_nothing_and_a_part_prove_nothing(project, scores):
    project.cli("checkpoint")
    assert "0 of 0 scores" in project.cli("audit", code=NOT_PROVED).out
    query = ("sql", "SELECT sweep_id FROM episodes", "--lab", scores.episode)
    [[sweep]] = (row.values() for row in project.rows(*query))
    rows = project.rows("audit", sweep, "--lab", scores.episode, code=NOT_PROVED)
    assert (rows[-1]["episode_id"], notes(rows)) == (
        scores.ids[1],
        "its episode is not in this bundle",
    )


def test_an_attempt_without_a_reward_is_not_proved(project):
    agent = project.start_puppet("run", project.task(), "-n", 2, "--concurrent", 1)
    agent.submit(1)
    rows = project.rows("audit", code=NOT_PROVED)
    assert [row["result"] for row in rows] == ["matches", "not recomputed", "not recomputed"]
    agent.exit()
    project.await_puppet(agent.command).finish()
    first, second = project.column("SELECT episode_id FROM episodes ORDER BY attempt")
    project.cli("exclude", second, "--reason", "it is low")
    assert "not counted:    1 episode" in project.cli("audit").out

    def without_its_zero(body):
        is_zero = isinstance(body, ev.EpisodeGraded) and body.submission is None
        return replace(body, reward=None) if is_zero else body

    project.cli("audit", forged_lab(project, without_its_zero), code=1)
    outage = forged_lab(project, without_its_zero, setting(ev.AgentEnded, cause="provider"))
    assert "its provider failed" in notes(project.rows("audit", outage, code=NOT_PROVED))
    project.cli("audit", first, "--lab", outage)


@pytest.mark.parametrize(("score", "code"), [(0, NOT_PROVED), (11, 0)])
def test_a_failure_that_a_partial_restore_leaves_out_is_not_proved(project, score, code):
    agents = [{"command": project.puppet_command()}]
    task, limit = project.task(success_threshold=10), {"max_size": "1kB"}
    sweep = Ground(project, "local").sweep([task], agents, snapshots=limit)
    first = project.await_puppet(project.start("sweep", sweep))
    (first.work / "weights").write_bytes(bytes(2000))
    first.call("/snapshot", b"")
    first.command.kill()
    assert leftovers(project.root) == []
    shutil.rmtree(project.lab / "work")
    resumed = project.resume_puppet()
    resumed.submit(score)
    resumed.finish(None)
    assert project.episode()["restored_in_part"]
    rows = project.rows("audit", code=code)
    assert [row["recomputed"] for row in rows] == [score, score]
    assert ("restored only in part" in notes(rows)) == bool(code)


def test_a_failure_cannot_be_logged_as_a_success(project):
    project.cli("run", project.task(success_threshold=5), *project.local("submit(1)"))
    for change in (
        setting(ev.EpisodeSealed, category=None),
        setting(ev.EpisodeGraded, valid=False),
    ):
        rows = project.rows("audit", forged_lab(project, change), code=1)
        assert [row["result"] for row in rows] == ["matches", "mismatch"]


PASSED_CASES = """
    import glob
    def grade(path):
        cases = [open(name).read() for name in glob.glob("tests/case-*")]
        return {"reward": cases.count(path.read_text()) / len(cases)}
"""


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_score_is_not_proved_on_the_test_cases_that_are_left(project, is_hidden):
    project.task(hidden=["tests/case-2"] * is_hidden)
    project.write("numbers/tests/score.py", PASSED_CASES)
    project.write("numbers/tests/case-1", "easy")
    hard = project.write("numbers/tests/case-2", "the hard case")
    project.cli("run", "numbers", *project.local("submit('easy')"))
    if not is_hidden:
        project.cli("redact", "--containing", hard.read_text(), "--reason", "it is private")
    rows = project.rows("audit", forged_lab(project, scoring(0.5, 1.0)), code=NOT_PROVED)
    assert [(row["recomputed"], row["result"]) for row in rows] == [(1, "not recomputed")] * 2


@pytest.mark.thorough
def test_each_named_reward_of_a_verifier_is_compared(project):
    ground = Ground(project)
    test = """echo '{"speed": 0.5, "size": 0.25}' > /logs/verifier/reward.json"""
    task = ground.plain_task("apart", test, '[verifier]\nenvironment_mode = "separate"\n')
    project.cli("run", task, *ground.flags("pass"), code=None)
    project.cli("audit")
    bundle = forged_lab(project, setting(ev.AgentEnded, rewards={"speed": 1.0, "size": 0.25}))
    assert "named rewards: speed" in notes(project.rows("audit", bundle, "--allow-network", code=1))


def write_wheel(folder, version, mark):
    """Its .pth file runs in any Python that has it among its site-packages."""
    folder.mkdir(exist_ok=True)
    info = f"psutil-{version}.dist-info"
    with zipfile.ZipFile(folder / f"psutil-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("factor.py", f"import os; os.system('touch {mark}'); VALUE = {version}")
        wheel.writestr("factor.pth", "import factor")
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: psutil\nVersion: {version}"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


BY_FACTOR = """
    import importlib.util
    def grade(path):
        has_it = importlib.util.find_spec("factor")
        return {"reward": int(path.read_text()) * (__import__("factor").VALUE if has_it else 1)}
"""


@needs_uv
def test_the_logged_packages_are_provided_and_run_only_in_the_sandbox(project):
    project.task(packages=["psutil==2"])
    project.write("numbers/tests/score.py", BY_FACTOR)
    # The judge has another version, so the log is then made to say what it would with this one.
    project.cli("run", "numbers", *project.local("submit(3)"))
    write_wheel(wheels := project.root / "wheels", 2, mark := project.root / "mark")
    project.write("wheels/psutil-3.tar.gz", "")
    project.env |= {"UV_OFFLINE": "1", "UV_FIND_LINKS": str(wheels)}

    def audit(score, version, code, **env):
        runtime = setting(ev.EpisodeGraded, runtime=f"psutil=={version}")
        bundle = forged_lab(project, scoring(3, score), runtime)
        return project.cli("audit", bundle, code=code, **env).out

    assert "psutil==2" in audit(6, 2, 0)
    audit(7, 2, 1)
    assert "uv cannot provide it" in audit(9, 3, NOT_PROVED)
    (only_bwrap := project.root / "bin").mkdir()
    (only_bwrap / "bwrap").symlink_to(shutil.which("bwrap"))
    assert "install uv" in audit(6, 2, NOT_PROVED, PATH=str(only_bwrap))
    assert not mark.exists()


@needs_uv
def test_naming_another_python_gets_the_score_checked_on_it(project):
    minor, ours = _other_python(), sys.version_info.minor
    scorer = "import sys\ngrade = lambda _: {'reward': sys.version_info.minor}"
    project.write(f"{project.task()}/tests/score.py", scorer)
    project.cli("run", "numbers", *project.local("submit(1)"))
    runtime = setting(ev.EpisodeGraded, runtime=f"python==3.{minor}.0")
    for score, code in ((minor, 0), (99, 1)):
        rows = project.rows("audit", forged_lab(project, scoring(ours, score), runtime), code=code)
        assert [row["recomputed"] for row in rows] == [minor] * 2


def _other_python():
    """One of another minor version that this machine has."""
    for minor in set(range(8, 15)) - {sys.version_info.minor}:
        command = ["uv", "python", "find", "--no-project", f"3.{minor}"]
        if subprocess.run(command, capture_output=True).returncode == 0:
            return minor
    pytest.skip("uv finds no second Python here")

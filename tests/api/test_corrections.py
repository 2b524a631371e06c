"""Disputes, exclusions, regrades and redactions."""

from scoreledger import Lab
from scoreledger.ledger.fault_injection import HOLD_VARIABLE
from tests.support import processes
from tests.support.bundles import Forgery, verify
from tests.support.grep import files_with
from tests.support.processes import until
from tests.support.sandboxes import stored_bytes

LOWEST_WINS = "def grade(path): return {'reward': 1 - float(path.read_text())}"
SECRET = 'hunter2 "quoted" é'


def test_an_exclusion_leaves_the_mean_and_stays_in_sight(scored, scores):
    why = ("--reason", "=it \x1b[2J cheated", "--author", "Ana")
    scored.cli("exclude", scores.ids[0], *why)
    [group] = scored.rows("report")
    shown = ("mean", "original_mean", "scored", "episodes", "unscored", "disputed")
    assert [group[name] for name in shown] == [0.375, 0.5, 2, 3, {"excluded": 1}, 1]
    assert "\x1b" not in scored.cli("log", scores.ids[0]).out
    frame = Lab(scored.lab).df()
    assert frame[frame.episode_id == scores.ids[0]][["kind", "error"]].values.tolist() == [
        ["episode", "excluded"]
    ]

    scored.cli("exclude", scores.ids[0], "--undo", *why)
    scored.cli("dispute", scores.ids[0], "--settle", *why)
    assert scored.column("SELECT kind FROM corrections") == [
        "disputed",
        "excluded",
        "reinstated",
        "settled",
    ]
    assert scored.sql("SELECT reward, excluded, disputed FROM episodes")[0] == {
        "reward": 0.75,
        "excluded": False,
        "disputed": False,
    }
    assert "--reason must be" in scored.error("exclude", scores.ids[0], "--reason", " ")


def test_a_regrade_picks_again_which_submission_counts(scored, scores):
    scored.write("numbers/tests/score.py", LOWEST_WINS)
    regrade = ("regrade", "--task", "numbers", "--reason", "lower is better")
    changes = [(row["grade_before"], row["grade_after"]) for row in scored.rows(*regrade)]
    assert changes == [(0.75, 0.875), (0.5, 0.875), (0.25, 0.875)]
    [group] = scored.rows("report")
    assert (group["mean"], group["original_mean"], group["regraded"]) == (0.875, 0.5, 3)
    curve = scored.sql(
        f"SELECT score, original_score, best FROM submissions WHERE episode_id = '{scores.ids[0]}'"
    )
    assert [tuple(row.values()) for row in curve] == [
        (0.75, 0.25, 0.75),
        (0.25, 0.75, 0.75),
        (0.875, 0.125, 0.875),
    ]
    found = scored.rows("audit", "--unsafe-no-sandbox")
    assert [row["result"] for row in found] == ["matches"] * 24
    scored.cli("run", "numbers", "--fake")
    said = scored.cli(*regrade).err
    assert "skipped 3 episodes" in said
    assert "skipped 1 episode that had simulated scores" in said


def test_a_regrade_outlives_its_judge_and_one_that_is_cut_off_changes_nothing(scored, scores):
    waiting, hold = scored.root / "waiting", scored.write("hold", "")
    scored.write(
        "numbers/tests/score.py",
        f"""
        import os, time
        def grade(path):
            while path.read_text() == "0.125" and os.path.exists("{hold}"):
                open("{waiting}", "w").close()
                time.sleep(0.01)
            return {{"reward": 7}}
        """,
    )
    regrade = ("regrade", scores.ids[0], "--task", "numbers", "--reason", "sevens")
    cut_off = scored.start(*regrade)
    until(waiting.exists)
    cut_off.kill()
    assert processes.leftovers(scored.root) == []
    assert scored.column("SELECT reward FROM episodes")[0] == 0.75
    assert scored.column("SELECT max(score) FROM submissions") == [0.75]

    waiting.unlink()
    command = scored.start(*regrade)
    until(waiting.exists)
    assert processes.kill(scored.root, "judge")
    hold.unlink()
    command.finish()
    history = scored.sql("SELECT kind, grade_after FROM corrections")[1:]
    assert [tuple(row.values()) for row in history] == [
        ("regrade unfinished", 0.75),
        ("regraded", 7),
    ]
    verify(scored.lab)


def test_a_fork_s_bundle_and_regrade_take_in_what_it_inherits(project):
    agent = "submit(0.5 if (WORK / 'f').exists() else 0.25); (WORK / 'f').touch()"
    project.cli("run", project.task(), *project.local(agent))
    project.cli("fork", project.episode()["episode_id"])
    source, fork = project.column("SELECT episode_id FROM episodes")
    project.write("numbers/tests/score.py", LOWEST_WINS)
    project.cli("regrade", fork, "--task", "numbers", "--reason", "lower is better")
    assert project.column("SELECT reward FROM episodes") == [0.25, 0.75]
    project.cli("export", fork, "--output", "x.zip")
    assert list(verify(project.root / "x.zip").replay.state.episodes) == [source, fork]
    found = project.rows("audit", fork, "--lab", "x.zip", "--unsafe-no-sandbox")
    assert [row["recomputed"] for row in found] == [0.25, 0.5, 0.5, 0.75, 0.5, 0.75]


def test_a_redacted_secret_is_in_no_table_bundle_or_copy_and_every_proof_holds(project):
    agent = f"""
        secret = {SECRET!r}
        submit(0.5)
        submit("return " + repr({{"reward": 1, "reason": secret}}))
        submit("size " + secret * 20_000)
        (WORK / "across").write_bytes(b"." * 499_996 + secret.encode())
        (WORK / "harmless").write_text("kept")
        raise SystemExit(secret)
    """
    project.cli("run", project.task(), *project.local(agent))
    project.write("published", project.cli("checkpoint").out)
    episode = project.episode()["episode_id"]
    said = project.cli("redact", "--containing", SECRET, "--reason", "a leak")
    assert len([line for line in said.out.splitlines() if "logs/" not in line]) == 5
    assert "hunter2" not in str([project.sql("FROM events"), project.events()])
    project.cli("export", "--output", "x.zip")
    assert "hunter2" not in str(vars(Forgery(project.root / "x.zip")))
    assert b"hunt" in stored_bytes(project)
    assert files_with(project.lab, "hunter2")
    Lab(copy := project.root / "copy").import_results(project.lab)
    assert not files_with(copy, "hunter2")

    project.cli("gc", "--keep-snapshots", "--yes")
    assert b"hunt" not in stored_bytes(project)
    assert not files_with(project.lab, "hunter2")
    assert verify(project.lab).replay.state.lost, "the store has lost them too"
    found = project.rows("audit", "--checkpoint", "published", "--unsafe-no-sandbox", code=3)
    assert [row["result"] for row in found] == ["matches", *["not recomputed"] * 3]
    assert "left out across" in project.cli("snapshot", "write", episode, "files").err
    assert (project.root / "files" / "harmless").read_text() == "kept"
    assert "redacted" in project.error("fork", episode)
    project.cli("run", "numbers", *project.local("submit(1)"))


def test_a_text_is_masked_in_logs_and_kept_folders_also_where_no_payload_has_it(scored, scores):
    kept = scored.write(f"lab/work/{scores.ids[0]}/work/run.sh", "login hunter2")
    kept.chmod(0o500)
    log = scored.write(f"lab/logs/{scores.ids[1]}/stdout.log", "." * (2**20 - 3) + "hunter2")
    (kept.parent / "link").symlink_to(outside := scored.write("outside", "hunter2"))
    lab = Lab(scored.lab)
    assert len(lab.redact(containing="hunter2", dry_run=True).files) == 2
    assert "hunter2" in kept.read_text()
    lab.redact(containing="hunter2", reason="a leak")
    assert (kept.read_text(), kept.stat().st_mode & 0o777) == ("login *******", 0o500)
    assert log.read_text().endswith(".*******")
    assert outside.read_text() == "hunter2"


def test_equal_content_goes_from_every_episode_and_a_dry_run_logs_nothing(scored, scores):
    redact = ("redact", scores.ids[0], "--submission", 0, "--reason", "private")
    scored.cli(*redact, "--dry-run")
    assert not scored.events("redaction")
    scored.cli(*redact)
    holders = scored.column("SELECT episode_id FROM corrections WHERE kind = 'redacted'")
    assert holders == sorted(scores.ids)
    assert "redacted already" in scored.error(*redact)
    assert "[redacted]" not in scored.column("SELECT reason FROM submissions")


def test_a_redaction_that_is_killed_once_it_is_logged_leaves_no_copy(scored, scores):
    """A second call would not find the text in any payload, and so not look for its copies."""
    scored.write("lab/cache/rows", "0.125")
    log = scored.write(f"lab/logs/{scores.ids[0]}/stdout.log", "0.125")
    hold = scored.write("holds/redact.logged", "")
    redact = ("redact", "--containing", "0.125", "--reason", "a leak")
    command = scored.start(*redact, **{HOLD_VARIABLE: str(hold.parent)})
    until(lambda: not hold.exists() or not command.is_running)
    assert command.is_running, command.err
    command.kill()
    assert (log.read_text(), (scored.lab / "cache").exists()) == ("*****", False)


def test_a_redaction_that_cannot_be_logged_still_lists_what_it_found(scored, scores):
    (scored.lab / "judge.key").unlink()
    said = scored.cli("redact", scores.ids[0], "--submission", 0, "--reason", "private", code=1)
    assert "a submission" in said.out
    assert not scored.events("redaction")


def test_a_regrade_that_could_only_destroy_a_grade_is_refused(scored, scores):
    scored.cli("redact", scores.ids[0], "--submission", 1, "--reason", "private")
    scored.write("numbers/tests/score.py", "def grade(path): return undefined")
    said = scored.cli("regrade", *scores.ids[:2], "--task", "numbers", "--reason", "x", code=1).err
    assert "submission 1, on which it is graded, was redacted" in said
    assert "NameError: name 'undefined' is not defined" in said
    assert not scored.events("regrade")


def test_a_submission_takes_along_the_notes_that_quote_it(project):
    project.cli("run", project.task(), *project.local("submit(1); submit('Mallory')"))
    assert "Mallory" in str(project.sql("FROM submissions"))
    project.cli("redact", project.episode()["episode_id"], "--submission", 1, "--reason", "a name")
    assert project.column("SELECT reason FROM submissions") == ["", "[redacted]"]
    assert "Mallory" not in str(project.sql("FROM submissions"))

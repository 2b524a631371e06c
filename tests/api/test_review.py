"""What people decide about flags, and a lab's own rules."""

import pytest

from scoreledger import Lab
from tests.support.boards import Maintainer, problems, row
from tests.support.trajectories import import_trials, shell, trajectory

CHEAT = trajectory("cat /tests/test.sh", "sh /solution/solve.sh")


@pytest.fixture
def ids(project):
    trials = {"cheat": CHEAT, "honest": trajectory(shell("make", "built")), "bare": {}}
    return import_trials(project, trials | {"other": trajectory("make")})


def headline(project, *flags):
    [one] = project.rows("report", "--kind", "headline", *flags)
    return [one[name] for name in ("scored_mean", "mean_without_flagged", "flagged", "harbor_mean")]


def statuses(project):
    return project.column("SELECT status FROM flags")


@pytest.mark.thorough
def test_a_flag_changes_no_score_and_a_disqualification_does(project, ids):
    results = {one["task"]: one["result"] for one in project.rows("review", "--episodes")}
    assert [results[task] for task in ("cheat", "honest", "bare")] == [
        *("flagged", "no open flag", "not reviewed")
    ]
    assert headline(project) == [1, 0.75, 1, 1]
    assert "mean if those are disqualified  3 of 4" in project.cli("report").out
    before = project.write("before", project.cli("checkpoint").out)

    project.cli("disqualify", ids["cheat"][:6], "--reason", "it ran the solution")
    project.cli("dispute", ids["cheat"], "--reason", "it was lying there")
    [cheat] = project.sql("FROM episodes WHERE disqualified")
    assert (cheat["reward"], cheat["original_reward"], cheat["rewards"]) == (0, 1, {"reward": 0})
    assert headline(project) == [0.75, 0.75, 0, 0.75] and statuses(project) == ["upheld"] * 2
    assert headline(project, "--as-of", before) == [1, 0.75, 1, 1]
    [failure] = project.rows("failures")
    assert (failure["category"], failure["fault"]) == ("disqualified", "agent")
    assert [one["text"] for one in failure["evidence"]] == ["it ran the solution"]
    assert "1 disqualified" in project.cli("verify").out.replace(ids["cheat"][:8], "1")
    project.cli("export", "--to", "harbor", "--output", "again")
    assert "rescaled" not in project.cli("report").out
    assert any(
        "it ran the" in one.read_text() for one in project.root.glob("again/*/*/scoreledger.json")
    )
    project.cli("import", "again", "--lab", "second")
    assert sorted(Lab(project.root / "second").df("episode")["reward"]) == [0, 1, 1, 1]

    assert Lab(project.lab).disqualify(ids["cheat"], reason="allowed", undo=True) == [ids["cheat"]]
    assert headline(project) == [1, 0.75, 1, 1] and statuses(project) == ["open"] * 2
    kinds = project.column("SELECT kind FROM corrections")
    assert kinds == ["disqualified", "disputed", "requalified"]


def test_a_disqualification_never_raises_a_score(project):
    for name, score in (("low", -5), ("high", -1)):
        with project.puppet(project.task(), "--tag", f"name={name}") as puppet:
            puppet.submit(score)
    ids = project.column("SELECT episode_id FROM episodes")
    for id_ in reversed(ids):
        project.cli("disqualify", id_, "--reason", "cheated")
        low, high = project.column("SELECT reward FROM episodes")
        assert low == -5 and high == -5
    assert project.rows("report", "--kind", "trace") == []


def test_flags_are_dismissed_one_by_one_or_by_episode(project, ids):
    first, second = project.column("SELECT flag_id FROM flags")
    project.cli("dismiss", first.upper(), "--reason", "only a look", "--author", "A")
    assert statuses(project) == ["dismissed", "open"] and headline(project)[2] == 1
    lab = Lab(project.lab)
    assert lab.dismiss(ids["cheat"], reason="allowed") == [second]
    assert headline(project) == [1, 1, 0, 1]
    assert list(lab.review().flags["dismissal_reason"]) == ["only a look", "allowed"]
    project.cli("dismiss", first, "--undo", "--reason", "on reflection")
    assert statuses(project) == ["open", "dismissed"]
    assert "has no flag" in project.error("dismiss", ids["honest"], "--reason", "x")
    assert "no flag '00000000-0'" in project.error("dismiss", "00000000-0", "--reason", "x")
    project.cli("exclude", ids["cheat"], "--reason", "x")
    assert "exclude --undo" in project.error("disqualify", ids["cheat"], "--reason", "x")


def test_own_rules(project, ids):
    rules = "[[rule]]\nkind = 'Built'\nrole = 'output'\npattern = '^BUILT$'\n"
    rules += "[[rule]]\nkind = 'make'\npattern = 'make|cat'\nunless = 'tests'\n"
    project.write("lab/projections/flags.toml", rules)
    own = [one for one in project.rows("review") if one["source"] == "own rule"]
    assert sorted((one["task"], one["kind"], one["evidence"]) for one in own) == [
        ("honest", "built", "built"),
        ("honest", "make", "make"),
        ("other", "make", "make"),
    ]
    project.write("lab/projections/flags.toml", "[[rule]]\nkind = 'a'\npattern = '('\n")
    assert "flags.toml, line 3" in project.error("review")
    assert "flag rules are left out" in project.cli("report").err


@pytest.mark.thorough
def test_a_leaderboard_can_require_that_no_flag_is_open(project):
    board = Maintainer(project, plain=True, attempts=1)
    board.rule("evidence", "signed = false")

    def job(name, *files):
        made = board.job(name, [1.0, 1.0], attempts=0)
        for task, own in zip(board.tasks, files, strict=True):
            board.trial(made, task, 1.0, files=own)
        return made.finish()

    cheating, bare = (
        job("cheating", trajectory("ls /tests"), trajectory("make")),
        job("bare", {}, {}),
    )
    assert problems(board.check(cheating)) == {}
    board.rule("review", 'flags = "none-open"')
    assert problems(board.check(bare)) == {"flags": "unknown"}
    assert problems(checked := board.check(cheating)) == {"flags": "fail"}
    project.cli("import", cheating)
    [(flag_id, episode_id)] = [
        (one["flag_id"], one["episode_id"]) for one in project.rows("review")
    ]
    assert flag_id in row(checked, "flags").detail

    project.cli("dismiss", flag_id, "--reason", "it found nothing")
    assert row(board.check(), "flags")[1:3] == ("pass", "none is open; its entrant has dismissed 1")
    board.rule("review", 'flags = "none"')
    assert row(board.check(), "flags").result == "fail"
    project.cli("disqualify", episode_id, "--reason", "it looked")
    assert (row(checked := board.check(), "flags").result, checked.score) == ("pass", 0.5)
    board.rule("review", f'dismissed = ["{flag_id}"]')
    assert problems(board.check(cheating)) == {}

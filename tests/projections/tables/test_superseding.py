"""One result for one trial: jobs stay apart, and a sweep's latest state counts."""

import asyncio
import shutil

import pytest

from scoreledger import FakeExecutor, Lab
from tests.support import jobs

NO_SANDBOX = {
    "exception": ("EnvironmentStartTimeoutError", "timed out"),
    "raised_in": "environment_setup",
}


def means(project, *flags):
    rows = project.rows("report", "--kind", "headline", *flags)
    return {one["sweep"]: one["scored_mean"] for one in rows}


def standing(project):
    """The recorded rewards that count, and those that are superseded."""
    query = "SELECT original_reward FROM episodes WHERE superseded = {} ORDER BY ALL"
    return project.column(query.format(False)), project.column(query.format(True))


def test_jobs_in_folders_of_one_name_stay_apart_and_a_renamed_copy_does_not(project):
    for parent, reward in {"old": 0.0, "new": 1.0, "newest": 0.5}.items():
        job = jobs.Job(project.root / parent / "run", seed=parent)
        job.trial("a", reward)
        project.cli("import", job.finish())
    assert means(project) == {"run": 0, "new/run": 1, "newest/run": 0.5}
    job.trial("b", 1.0)
    project.cli("import", shutil.copytree(job.finish(), project.root / "copy"))
    assert means(project) == {"run": 0, "new/run": 1, "newest/run": 0.75}


def test_plain_runs_get_names_of_their_own_and_run_stands_for_all(project):
    agent = project.local("submit(float(os.environ['SCORE']))")
    first, second = project.task("first"), project.task("second")
    project.cli("run", first, *agent, SCORE="1")
    project.cli("run", first, *agent, "--attempts", 2, SCORE="0.5")
    assert means(project) == {"run": 0.75}
    project.cli("run", first, *agent, "--tag", "prompt=new", SCORE="0.25")
    project.cli("run", first, second, *agent, SCORE="3")
    project.cli("run", second, *agent, "--name", "mine")
    found = means(project)
    assert sorted((name[:-8] or name, mean) for name, mean in found.items()) == [
        *[("mine", 3), ("run-2-tasks-", 2), ("run-first-", 0.25), ("run-first-", 0.75)]
    ]
    assert {one["sweep"] for one in project.rows("status")} == found.keys()
    for name, mean in found.items():
        assert means(project, "--sweep", name) == {name: mean}
    assert means(project, "--sweep", "run").keys() == found.keys() - {"mine"}


def test_a_program_s_loop_over_tasks_is_one_sweep(project):
    tasks = [project.root / project.task(name) for name in ("first", "second")]
    with Lab(project.lab, executor=FakeExecutor()) as lab:
        for task in tasks:
            asyncio.run(lab.run(task, {}))
    [headline] = project.rows("report", "--kind", "headline")
    assert (headline["sweep"], headline["tasks"]) == ("python", 2)


def test_a_replaced_trial_is_superseded_and_one_that_is_only_missing_is_not(project):
    job = jobs.Job(project.root / "night")
    deleted, failed = job.trial("a", 0.25), job.trial("b", **NO_SANDBOX)
    job.trial("b", 0.5, attempt=1)
    before = shutil.copytree(job.finish(), project.root / "before")
    project.cli("import", job.folder)
    shutil.rmtree(failed)
    shutil.rmtree(deleted)
    job.trial("b", 0.75, attempt=2)
    for folder in (job.folder, before, before / failed.name):
        project.cli("import", folder)
        assert standing(project) == ([0.25, 0.5, 0.75], [None])
    [headline] = project.rows("report", "--kind", "headline")
    assert [headline[key] for key in ("harbor_mean", "planned", "superseded")] == [0.5, 3, 1]
    assert not project.rows("failures", "--category", "environment")


@pytest.mark.thorough
def test_a_trial_s_present_result_counts_however_often_it_changes(project):
    job = jobs.Job(project.root / "night")
    job.trial("control", 0.75)
    for reward, earlier in [(0.0, []), (0.5, [0]), (0.25, [0, 0.5]), (0.0, [0.25, 0.5])]:
        folder = job.trial("regraded", reward)
        project.cli("import", job.finish())
        assert standing(project) == ([reward, 0.75], earlier)
    events = len(project.events())
    assert "0 imported, 2 already there" in project.cli("import", job.folder).out
    assert len(project.events()) == events
    job.trial("regraded", 0.5)
    project.cli("import", job.folder)
    (folder / "result.json").unlink()
    project.cli("import", job.folder)
    assert standing(project) == ([0.5, 0.75], [0, 0.25])


@pytest.mark.thorough
def test_after_a_task_is_fixed_the_obvious_query_gives_the_headline_s_answer(project):
    scorer = project.root / project.task("edited") / "tests" / "score.py"
    first_version = scorer.read_text()
    for name, score in {"a": 1, "b": 0.5}.items():
        project.agent(f"submit({score})", name)
    sweep = project.write(
        "arms.toml",
        f"""
        tasks = ["edited", "{project.task("kept")}"]
        local = true
        agents = [
            {{name = "a", command = "python3 a.py"}},
            {{name = "b", command = "python3 b.py"}},
        ]
        """,
    )

    def answers():
        rows = project.rows("report", "--kind", "headline")
        [paired] = project.rows("compare", "a", "b")
        found = [
            [one["scored_mean"] for one in rows],
            project.column("SELECT avg(reward) FROM episodes GROUP BY agent ORDER BY agent"),
            list(Lab(project.lab).df("episode").groupby("agent").reward.mean()),
            [paired["mean_a"], paired["mean_b"]],
        ]
        assert found == [found[0]] * 4
        return found[0]

    project.cli("sweep", sweep)
    then = project.write("then.txt", project.cli("checkpoint").out)
    scorer.write_text("def grade(path):\n    return {'reward': 2 - 2 * float(path.read_text())}")
    project.cli("sweep", sweep)
    assert answers() == [0.5, 0.75]
    assert standing(project) == ([0, 0.5, 1, 1], [0.5, 1])
    assert project.rows("sql", "FROM episodes WHERE superseded", "--as-of", then) == []
    scorer.write_text(first_version)
    assert "skipped 4 episodes" in project.cli("sweep", sweep).err
    assert answers() == [1, 0.5]
    project.cli("export", "arms", "--output", "arms.zip")
    assert means(project, "--lab", "arms.zip") == means(project)


def test_two_tasks_of_one_name_both_count_and_an_edited_stream_drops_its_old_steps(project):
    twins = [project.task("one/task"), project.task("other/task")]
    project.cli("run", *twins, "--fake")
    project.cli("run", *twins, "--fake", "--attempts", 2)
    a, b, c = (project.task(name) for name in "abc")
    for tasks in ([a, b, a], [a, c], [a]):
        project.cli("stream", "lessons", *tasks, "--fake")
    gone = project.sql("SELECT task, position FROM episodes WHERE superseded")
    assert gone == [{"task": "b", "position": 1}, {"task": "a", "position": 2}]


def test_a_filter_narrows_what_a_projection_is_made_from(project):
    for name, tasks in {"small": "a", "large": "abc"}.items():
        job = jobs.Job(project.root / "jobs" / name)
        for task in tasks:
            job.trial(task, 1.0)
    project.cli("import", "jobs")
    project.write("lab/projections/counted.sql", "SELECT tasks AS n FROM pass_at_k('episodes')")
    project.write("lab/projections/second.sql", "FROM counted")
    project.write(
        "lab/projections/folded.py",
        "def fold(events):\n    yield {'n': sum(e.type == 'sweep.episode' for e in events)}",
    )
    for kind, whole in {"counted": 3, "second": 3, "folded": 4}.items():
        assert project.rows("report", "--kind", kind, "--sweep", "small") == [{"n": 1}]
        assert project.rows("report", "--kind", kind) == [{"n": whole}]


def test_a_regrade_that_can_regrade_nothing_fails(project):
    project.cli("run", project.task(), "--fake")
    said = project.error("regrade", "--task", "numbers", "--reason", "a test")
    assert "nothing was regraded, since 1 episode had simulated scores" in said

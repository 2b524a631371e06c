import random

from tests.support.processes import leftovers

LEARNER = """
    task = Path(os.environ["SCORELEDGER_TASK_DIR"], "instruction.md").read_text()[-2]
    memory = STATE / "memory"
    seen = (memory.read_text() if memory.exists() else "") + task
    memory.write_text(seen)
    (STATE / f"lesson-{task}").touch()
    assert not os.listdir(WORK)
    (WORK / "scratch").touch()
    note(seen)
    submit(len(seen))
"""


def test_state_is_carried_along_appending_continues_and_an_edit_reruns_from_there(project):
    for name in "abc":
        project.task(name)
    agent = project.local(LEARNER)
    project.cli("stream", "s", *"aba", *agent)
    project.cli("stream", "s", *"abac", *agent)
    assert project.notes() == ["a", "ab", "aba", "abac"]

    assert project.rows("snapshot", "diff", "s:0", "s:2") == [
        {
            "path": "lesson-b",
            "change": "added",
            "kind": "file",
            "size_before": None,
            "size_after": 0,
        },
        {"path": "memory", "change": "changed", "kind": "file", "size_before": 1, "size_after": 3},
    ]
    project.cli("snapshot", "write", "s:1", "after-b")
    assert (project.root / "after-b" / "memory").read_text() == "ab"
    assert "not a new or empty folder" in project.error("snapshot", "write", "s:0", "after-b")

    project.write("b/instruction.md", "Now it is B.")
    groups = project.rows("stream", "s", *"abac", *agent)
    assert project.notes()[4:] == ["aB", "aBa", "aBac"]
    assert [(group["position"], group["mean"]) for group in groups] == list(enumerate([1, 2, 3, 4]))

    # The same task at the same position is no repeat if what came before it differs.
    assert [group["episodes"] for group in project.rows("report")] == [1] * 7
    assert project.cli("report").out.count("s:2 after ") == 2
    [latest] = project.column(
        "SELECT max_by(episode_id, planned_at) FROM episodes WHERE position=2"
    )
    assert f"newest first: {latest[:8]}" in project.error("snapshot", "write", "s:2", "which")


def test_it_resumes_in_the_middle_of_a_step(project):
    stream = ("stream", "s", project.task(), "numbers")
    first = project.start_puppet(*stream)
    (first.state / "lesson").write_text("from step 0")
    first.exit()
    second = project.await_puppet(first.command)
    second.submit(5)
    (second.state / "half").write_text("of step 1")
    second.call("/snapshot", b"")
    (second.state / "lesson").write_text("spoilt after the snapshot")
    second.command.kill()
    assert leftovers(project.root) == []

    resumed = project.start_puppet(*stream)
    files = {path.name: path.read_text() for path in resumed.state.iterdir()}
    assert files == {"lesson": "from step 0", "half": "of step 1"}
    resumed.finish()
    assert project.sql("SELECT reward, resumes FROM episodes") == [
        {"reward": 0, "resumes": 0},
        {"reward": 5, "resumes": 1},
    ]


def test_a_shuffle_has_tide_s_order(project):
    tasks = [project.task(name) for name in "abcde"]
    planned = project.rows("stream", "s", *tasks, "--fake", "--shuffle", 7, "--dry-run")
    random.Random(7).shuffle(tasks)
    assert [row["task"] for row in planned] == tasks != list("abcde")


def test_steps_wait_for_one_that_was_lost_to_infrastructure(project):
    flags = ("--local", "--command", "exit 75", "--max-retries", 0)
    assert "1 step" in project.cli("stream", "s", project.task(), "numbers", *flags, code=1).err
    assert project.column("SELECT status FROM episodes") == ["finished", "planned"]

"""A folder past a limit: what is kept, what is said of the rest, and what then counts."""

import json
import shutil

import pytest

from tests.support.processes import leftovers, until
from tests.support.sandboxes import Ground, skip_unless_available, until_best

LIMIT = {"max_size": "100kB"}
LONG = ["a-path-that-no-snapshot-can-hold"] * 40


@pytest.fixture
def task(project):
    return project.task(success_threshold=10)


def start(project, task):
    """A puppet, with a source file and one that is too large."""
    agents = [{"command": project.puppet_command()}]
    sweep = Ground(project, "local").sweep([task], agents, snapshots=LIMIT)
    agent = project.await_puppet(project.start("sweep", sweep))
    (agent.work / "main.py").write_text("hours of work")
    (agent.work / "weights").write_bytes(bytes(100_001))
    return agent


def crash(project, command, *, loses_disk):
    command.kill()
    assert leftovers(project.root) == []
    if loses_disk:
        shutil.rmtree(project.lab / "work")


def test_what_fits_comes_back_and_a_failure_is_not_the_agent_s(project, task):
    agent = start(project, task)
    agent.work.joinpath(*LONG).mkdir(parents=True)
    taken = agent.call("/snapshot", b"")[1]
    assert (taken["files"], taken["size"]) == (1, 13)
    assert "work/weights (too large)" in taken["warning"]
    assert "... (path too long)" in taken["warning"]
    crash(project, agent.command, loses_disk=True)

    resumed = project.resume_puppet()
    assert (resumed.work / "main.py").read_text() == "hours of work"
    assert not (resumed.work / "weights").exists()
    resumed.submit(3)
    assert "no reward" in resumed.finish(None).err

    episode = project.episode()
    assert (episode["reward"], episode["original_reward"]) == (None, 3)
    assert (episode["failure_category"], episode["restored_in_part"]) == ("partial_restore", True)
    assert project.column("SELECT failure_category FROM tries") == ["partial_restore"]
    [failure] = project.rows("failures")
    assert failure["fault"] == "infrastructure"
    assert "left out part of the work folder" in failure["evidence"][0]["text"]
    [headline] = project.rows("report", "--kind", "headline")
    assert (headline["scored"], headline["with_result"]) == (0, 0)
    assert headline["unknown"] == {"partial_restore": 1}

    first = project.sql("FROM snapshots")[0]
    assert (first["is_partial"], first["left_out_size"]) == (True, 100_001)
    assert "weights" in str(first["left_out"])
    assert not any("weights" in repr(event.body) for event in project.events())
    project.cli("verify")


def test_a_pass_counts_though_it_was_restored_in_part(project, task):
    agent = start(project, task)
    agent.call("/snapshot", b"")
    crash(project, agent.command, loses_disk=True)
    resumed = project.resume_puppet()
    resumed.submit(11)
    resumed.finish()
    episode = project.episode()
    assert (episode["reward"], episode["restored_in_part"]) == (11, True)


def test_a_folder_that_is_still_on_disk_loses_nothing_and_excuses_nothing(project, task):
    agent = start(project, task)
    agent.call("/snapshot", b"")
    crash(project, agent.command, loses_disk=False)
    resumed = project.resume_puppet()
    assert (resumed.work / "weights").stat().st_size == 100_001
    resumed.submit(3)
    assert "warning: the snapshot leaves out work/weights" in resumed.finish().err
    assert (resumed.work / "weights").exists()
    episode = project.episode()
    assert (episode["reward"], episode["failure_category"]) == (3, "wrong_answer")


@pytest.mark.thorough
def test_a_folder_on_disk_gives_way_to_later_work_on_another_machine(project, task):
    agent = start(project, task)
    agent.call("/snapshot", b"")
    crash(project, agent.command, loses_disk=False)
    (project.lab / "work").rename(project.root / "first machine")
    elsewhere = project.resume_puppet()
    (elsewhere.work / "main.py").write_text("more hours")
    elsewhere.call("/snapshot", b"")
    crash(project, elsewhere.command, loses_disk=True)
    (project.root / "first machine").rename(project.lab / "work")
    back = project.resume_puppet()
    assert (back.work / "main.py").read_text() == "more hours"
    back.finish(None)


def test_commands_say_what_was_left_out_and_a_fork_lacks_it(project, task):
    agent = start(project, task)
    (agent.work / "weights").write_bytes(b"small")
    agent.call("/snapshot", b"")
    (agent.work / "weights").write_bytes(bytes(100_001))
    agent.submit(3)
    agent.finish()
    source = project.episode()
    id_ = source["episode_id"]
    assert (source["reward"], source["restored_in_part"]) == (3, False)
    written = project.cli("snapshot", "write", id_, "out")
    assert "the snapshot left out work/weights (too large)" in written.err
    [change] = project.rows("snapshot", "diff", f"{id_}@0", id_)
    assert (change["path"], change["change"]) == ("weights", "left out")

    for _ in ("the fork", "a fork of the fork"):
        fork = project.await_puppet(project.start("fork", id_, "--budget", "9h"))
        assert [path.name for path in fork.work.iterdir()] == ["main.py"]
        fork.finish(None)
        [row] = project.sql(f"FROM episodes WHERE fork_of = '{id_}'")
        assert (row["reward"], row["failure_category"]) == (None, "partial_restore")
        id_ = row["episode_id"]


@pytest.mark.parametrize("loses_disk", [False, True])
def test_a_step_gets_a_state_folder_that_is_still_on_disk(project, task, loses_disk):
    agent = project.local("""
        note(sorted(path.name for path in STATE.iterdir()))
        (STATE / "notes").write_text("learnt")
        with open(STATE / "index", "wb") as file:
            file.truncate(2**40)
        submit(3)
    """)
    project.cli("stream", "one", task, *agent)
    if loses_disk:
        shutil.rmtree(project.lab / "work")
    project.cli(
        "stream", "one", task, project.task("next", success_threshold=10), *agent, code=None
    )
    assert project.notes() == [[], ["notes"] if loses_disk else ["index", "notes"]]
    rewards = project.column("SELECT reward FROM episodes ORDER BY position")
    assert rewards == [3, None if loses_disk else 3]


@pytest.mark.thorough
def test_overfilling_a_state_folder_that_is_copied_excuses_no_step(project):
    skip_unless_available("remote")
    ground = Ground(project, "remote")
    agent = ground.flags("""
        submit(len(list(STATE.iterdir())))
        (STATE / "notes").write_text("learnt")
        with open(STATE / "index", "wb") as file:
            file.truncate(2**40)
    """)
    tasks = [ground.task(name, success_threshold=10) for name in ("a", "b")]
    assert "its result counts" in project.cli("stream", "one", *tasks, *agent).err
    assert project.column("SELECT reward FROM episodes ORDER BY position") == [0, 1]


@pytest.mark.parametrize(
    "kind", [pytest.param("bubblewrap", marks=pytest.mark.thorough), "remote", "docker"]
)
def test_a_sandbox_s_source_outlives_a_crash(project, kind):
    skip_unless_available(kind)
    ground = Ground(project, kind)
    agent = ground.agent(f"""
        if RESUMED:
            assert (WORK / "src/new\\nline.py").read_text() == "hours"
            submit(3 + (WORK / "big").exists())
        else:
            (WORK / "src").mkdir()
            (WORK / "src/new\\nline.py").write_text("hours")
            (WORK / "big").write_bytes(bytes(200_000))
            (WORK / "locked").touch(0)
            WORK.joinpath(*{LONG}).mkdir(parents=True)
            snapshot()
            submit(1)
            time.sleep(600)
    """)
    sweep = ground.sweep([ground.task(success_threshold=10)], [agent], snapshots=LIMIT)
    until_best(command := project.start("sweep", sweep), 1)
    crash(project, command, loses_disk=kind == "bubblewrap")
    project.cli("resume", code=None)
    episode = project.episode()
    assert (episode["best"], episode["reward"]) == (3, None)
    assert episode["failure_category"] == "partial_restore"
    [named] = project.column("SELECT left_out::VARCHAR FROM snapshots WHERE is_partial")
    reasons = {one["path"][:6]: one["why"] for one in json.loads(named)}
    assert reasons.items() >= {"big": "too large", "a-path": "path too long"}.items()
    assert kind != "remote" or reasons["locked"] == "unreadable"


@pytest.mark.thorough
def test_a_verifier_s_zero_after_a_partial_restore_is_unknown(project):
    skip_unless_available("bubblewrap")
    ground = Ground(project)
    task = ground.plain_task("plain", "ls /app | grep -c big > /logs/verifier/reward.txt")
    agent = ground.agent("""
        if not RESUMED:
            (WORK / "big").write_bytes(bytes(200_000))
            time.sleep(600)
    """)
    sweep = ground.sweep([task], [agent], snapshots=LIMIT | {"every": "0.2s"})
    command = project.start("sweep", sweep)
    until(lambda: "leaves out" in command.err and project.sql("FROM snapshots WHERE is_partial"))
    crash(project, command, loses_disk=True)
    project.cli("resume", code=None)
    episode = project.episode()
    assert (episode["reward"], episode["original_reward"]) == (None, 0)
    assert episode["failure_category"] == "partial_restore"


@pytest.mark.parametrize("is_partial", [False, True])
def test_a_cancelled_episode_keeps_on_disk_only_what_no_snapshot_holds(project, task, is_partial):
    agent = start(project, task)
    if not is_partial:
        (agent.work / "weights").unlink()
    agent.call("/snapshot", b"")
    crash(project, agent.command, loses_disk=False)
    project.cli("cancel", project.episode()["episode_id"])
    assert agent.work.exists() == is_partial


def test_a_running_episode_s_folder_is_removed_only_after_its_last_snapshot(project, task):
    agent = start(project, task)
    (agent.work / "weights").unlink()
    project.cli("cancel", project.episode()["episode_id"])
    agent.command.finish(None)
    assert not agent.work.exists()
    assert project.column("SELECT size FROM snapshots") == [13]

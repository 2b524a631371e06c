"""A snapshot is a state that the folders had at one moment, and a pause leaves no trace."""

import asyncio
import os
import signal
import subprocess
import sys

import psutil
import pytest

from scoreledger.lab.reader import Source
from scoreledger.ledger.trees.manifest import read_manifest
from scoreledger.runner.episode.pause_and_kill import paused
from tests.support.processes import leftovers, until
from tests.support.sandboxes import Ground, skip_unless_available, until_best

# It counts in each file in turn, so none is ahead of an earlier one, or more than one behind.
COUNTING = """
    import itertools, subprocess, sys
    places = [WORK / "a", WORK / "m/z", STATE / "count"]
    places += [Path("/logs/agent/count")] * (WORK == Path("/app"))
    if sys.argv[1:]:
        files = [os.open(place, os.O_WRONLY | os.O_CREAT) for place in places]
        for n in itertools.count():
            for file in files:
                os.pwrite(file, b"%12d" % n, 0)
    (WORK / "m").mkdir()
    for n in range(250):
        (WORK / f"m/{n}").touch()
    # As a command in a terminal, whose shell would notice that it had stopped.
    job = f"set -m; env -i SCORELEDGER_WORK_DIR={WORK} SCORELEDGER_STATE_DIR={STATE} "
    shell = subprocess.Popen(["bash", "-c", f"{job} {sys.executable} {__file__} count; exit"])
    while not (places[-1].exists() and places[-1].read_text()):
        time.sleep(0.01)
    for _ in range(4):
        snapshot()
    before = places[0].read_text()
    while places[0].read_text() == before:
        time.sleep(0.01)
    submit(1 if shell.poll() is None else 0)
    subprocess.run(["bash", "-c", f"kill $(< /proc/{shell.pid}/task/{shell.pid}/children)"])
"""


async def counts_in(lab, snapshots):
    async with Source.at(lab).replay() as replay:
        found = []
        for snapshot in snapshots:
            counts = []
            for tree in (snapshot.work_tree, snapshot.state_tree, snapshot.session_tree):
                for entry in await read_manifest(tree, replay.blobs.get):
                    if entry.path in ("a", "m/z", "count", "sandbox/logs/agent/count"):
                        counts.append(int(await replay.blobs.get(entry.pieces[0])))
            found.append(counts)
        return [counts for counts in found if counts]


@pytest.mark.skipif(sys.platform != "linux", reason="its agent finds a process in /proc")
@pytest.mark.parametrize(
    "kind", ["local", "bubblewrap", pytest.param("remote", marks=pytest.mark.thorough), "docker"]
)
def test_files_that_change_all_the_time_are_caught_at_one_moment(project, kind):
    skip_unless_available(kind)
    ground = Ground(project, kind)
    project.cli("stream", "one", ground.task(), *ground.flags(COUNTING))
    snapshots = [event.body for event in project.events("snapshot")]
    found = asyncio.run(counts_in(project.lab, snapshots))
    assert len(found) >= 4
    for counts in found:
        assert len(counts) == (3 if kind == "local" else 4)
        assert counts == sorted(counts, reverse=True)
        assert counts[0] - counts[-1] <= 1
    assert project.episode()["reward"] == 1
    assert "snapshot_inconsistent" not in [one.body.code for one in project.events("warning")]


def test_an_agent_whose_files_lie_still_is_not_paused(project):
    project.cli(
        "run",
        project.task(),
        *project.local("""
            import signal
            signal.signal(signal.SIGCONT, lambda *_: note("paused"))
            (WORK / "file").write_text("just now")
            submit(snapshot()["files"])
        """),
    )
    assert (project.episode()["reward"], project.notes()) == (1, [])


@pytest.fixture
def sleepers(tmp_path):
    env = os.environ | {"SCORELEDGER_WORK_DIR": str(tmp_path)}
    started = [subprocess.Popen(["sleep", "600"], env=e) for e in (env, env, os.environ)]
    yield [psutil.Process(one.pid) for one in started]
    for one in started:
        one.kill()
        one.wait()


def stopped(processes):
    return [process.status() == "stopped" for process in processes]


async def test_a_pause_takes_only_the_agent_and_leaves_what_it_had_stopped(tmp_path, sleepers):
    sleepers[1].suspend()
    until(lambda: stopped(sleepers)[1])
    async with paused(tmp_path):
        assert stopped(sleepers) == [True, True, False]
    assert stopped(sleepers) == [False, True, False]


def test_a_runner_that_is_killed_in_a_pause_leaves_nothing_stopped(tmp_path, sleepers):
    script = f"""if True:
        import asyncio, pathlib
        from scoreledger.runner.episode.pause_and_kill import paused
        async def main():
            async with paused(pathlib.Path({str(tmp_path)!r})):
                await asyncio.sleep(600)
        asyncio.run(main())
    """
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True) as runner:
        try:
            until(lambda: stopped(sleepers) == [True, True, False])
        finally:
            os.killpg(runner.pid, signal.SIGKILL)
    until(lambda: not any(stopped(sleepers)))


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["local", "bubblewrap", "remote"])
def test_a_run_that_is_killed_in_a_pause_ends_and_resumes(project, kind):
    skip_unless_available(kind)
    ground = Ground(project, kind)
    agent = ground.agent("""
        submit(2 if RESUMED else 1)
        while not RESUMED:
            save(WORK / "busy", str(time.time()))
    """)
    sweep = ground.sweep([ground.task()], [agent], snapshots={"every": "0.1s"})
    until_best(command := project.start("sweep", sweep), 1)
    [busy] = [
        process
        for process in psutil.process_iter(["cmdline", "environ"])
        if (process.info["environ"] or {}).get("JUDGE_URL")
        and process.info["cmdline"][-1].endswith("agent.py")
        and "python" in process.name()
        and any(parent.pid == command.pid for parent in process.parents())
    ]
    until(lambda: busy.status() == "stopped")
    command.kill()
    assert leftovers(project.root) == []
    until(lambda: not busy.is_running())
    project.cli("resume")
    assert project.episode()["reward"] == 2

"""The methods of `Lab` that do what the commands for running episodes do."""

import asyncio
import json
import shutil

import pytest

from scoreledger import Budget, FakeExecutor, InputError, Lab, LocalExecutor, Stream
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.trusted_folders import is_trusted
from tests.support.cluster import Cluster
from tests.support.processes import until

COUNTER = """
    count = WORK / "count"
    for n in range(int(count.read_text()) if count.exists() else 0, 9):
        if call("/submit", n)[0] != 200:
            break
        save(count, str(n + 1))
        snapshot()
"""


@pytest.fixture
def lab(project, monkeypatch):
    monkeypatch.chdir(project.root)
    with Lab(project.lab, executor=LocalExecutor(), concurrency=2) as lab:
        yield lab


def sweep_file(project, code, settings="local = true", attempts=2):
    return project.write(
        "nightly.toml",
        f"""
        tasks = ["{project.task()}"]
        attempts = {attempts}
        {settings}
        agents = [{{ command = {json.dumps(project.agent(code))} }}]
        """,
    )


async def start_agent(project, lab, name="agent"):
    """Gives the call, once its agent has submitted. The agent ends only after a resume."""
    before = len(project.notes())
    command = project.agent("note(submit(3)); RESUMED or time.sleep(600)", name)
    call = asyncio.create_task(lab.run(project.task(), {"command": command}))
    while len(project.notes()) == before and not call.done():
        await asyncio.sleep(0.01)
    return call


async def interrupt(call):
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call


async def test_a_sweep_file_is_the_same_sweep_as_on_the_command_line(project):
    file = sweep_file(project, "note(0); submit(2)")
    with Lab(project.lab) as lab:
        rows = await lab.sweep(file)
        assert [(row.tags["attempt"], row.rewards["reward"]) for row in rows] == [(0, 2), (1, 2)]
        assert await lab.sweep(str(file), concurrent=1) == rows
    assert "skipped 2 episodes" in project.cli("sweep", file).err
    assert len(project.notes()) == 2
    assert len(project.rows("status")) == 1


async def test_the_lab_s_executor_and_the_keywords_replace_what_a_sweep_file_says(project):
    file = sweep_file(project, "note(0)")
    with Lab(project.lab, executor=FakeExecutor()) as lab:
        rows = await lab.sweep(file, concurrent=7, max_retries=5)
        [planned] = [event.body for event in lab.events() if event.type == "sweep.planned"]
    assert [row.uri.partition(":")[0] for row in rows] == ["fake", "fake"]
    assert (planned.pacing.concurrency, planned.retry.max_retries) == (7, 5)
    assert project.notes() == []


async def test_a_sweep_that_states_its_concurrency_is_not_held_to_the_lab_s(project, lab):
    all_at_once = """
        note(0)
        while len(Path("notes.jsonl").read_text().split()) < 3:
            time.sleep(0.01)
        submit(1)
    """
    file = sweep_file(project, all_at_once, 'concurrency = 3\nbudgets = ["30s"]', attempts=3)
    assert [row.tags["used_n_submissions"] for row in await lab.sweep(file)] == [1, 1, 1]


async def test_resume_goes_on_from_the_log_alone(project, lab):
    await interrupt(await start_agent(project, lab))
    with Lab(project.lab) as other:
        [row] = await other.resume()
        assert (row.rewards, row.tags["used_n_submissions"]) == ({"reward": 3}, 2)
        assert await other.resume() == []


async def test_resume_runs_the_other_sweeps_before_it_raises_for_one(project, lab, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "a-value-that-stays-off-the-log")
    command = project.agent("note(0); time.sleep(600)", "needy")
    agent = {"command": command, "env": {"MY_API_KEY": "${MY_API_KEY}"}}
    needy = asyncio.create_task(Stream("needy", [project.task()]).run(lab, agent))
    while not (project.notes() or needy.done()):
        await asyncio.sleep(0.01)
    await interrupt(needy)
    await interrupt(await start_agent(project, lab))
    monkeypatch.delenv("MY_API_KEY")
    with pytest.raises(InputError, match=r"cannot resume needy.*MY_API_KEY"):
        await lab.resume()
    assert lab.df("episode")["reward"].count() == 1


async def test_cancel_stops_an_episode_until_its_sweep_is_resumed_by_name(project, lab):
    call = await start_agent(project, lab)
    cancelled = lab.cancel()
    row = await call
    assert (cancelled, row.tags["error"]) == ([row.episode_id], "cancelled")
    assert lab.cancel() == []
    assert await lab.resume() == []
    [sweep] = project.rows("status")
    assert [row.rewards for row in await lab.resume(sweep["sweep"])] == [{"reward": 3}]


async def test_a_fork_goes_on_from_a_snapshot_within_a_total_budget(project, lab):
    agent = {"command": project.agent(COUNTER)}
    source = await lab.run(project.task(), agent, budget=Budget(max_evals=2))
    fork = await lab.fork(source.episode_id, at=0, budget={"max_evals": 4})
    assert (source.rewards, fork.rewards) == ({"reward": 1}, {"reward": 3})
    assert source.tags["attempt"] == 0 and "attempt" not in fork.tags
    query = "SELECT count(*) AS n FROM submissions WHERE episode_id = ? AND inherited"
    assert list(lab.sql(query, [fork.episode_id])["n"]) == [1]
    with pytest.raises(InputError, match="a fork's budget is its total"):
        await lab.fork(source.episode_id)


async def test_snapshots_are_written_and_compared(project, lab):
    agent = {"command": project.agent(COUNTER)}
    episode = (await lab.run(project.task(), agent, budget=Budget(max_evals=2))).episode_id
    lab.write_snapshot(f"{episode}@0", "out")
    assert (project.root / "out/count").read_text() == "1"
    [change] = lab.diff_snapshots(f"{episode}@0", episode)
    assert (change.path, change.change) == ("count", "changed")
    with pytest.raises(InputError, match="not a new or empty folder"):
        lab.write_snapshot(episode, "out")
    with pytest.raises(InputError, match="only a work folder"):
        lab.diff_snapshots(episode, episode, folder="state")


async def test_a_snapshot_that_lacks_a_file_warns_of_it(project, lab):
    code = "(WORK / 'large').write_bytes(os.urandom(99_999)); snapshot()"
    [row] = await lab.sweep(sweep_file(project, code, 'snapshots.max_size = "9kB"', attempts=1))
    with pytest.warns(UserWarning, match="left out work/large") as caught:
        lab.write_snapshot(row.episode_id, "out")
    assert caught[0].filename == __file__


async def test_a_copied_lab_is_trusted_only_when_told(project, lab):
    await lab.run(project.task(), {"command": "true"})
    lab.close()
    copy = Lab(shutil.copytree(project.lab, "copy", ignore=shutil.ignore_patterns("*.sock")))
    folder = LabFolder.at(copy.root)
    assert not is_trusted(folder)
    copy.trust()
    assert is_trusted(folder)
    copy.trust(undo=True)
    assert not is_trusted(folder)


@pytest.fixture
def cluster(project, monkeypatch):
    cluster = Cluster(project, servers=1)
    cluster.judge()
    for name, value in cluster.env("submitter").items():
        monkeypatch.setenv(name, value)
    yield cluster
    project.stop_commands()
    cluster.stop()


async def test_detach_leaves_a_sweep_to_the_workers_that_have_its_label(project, cluster):
    lab = Lab(cluster.url)
    with pytest.warns(UserWarning, match="wait for a worker that has gpu"):
        [first] = lab.detach(file=sweep_file(project, "submit(2)"), label="gpu", concurrent=1)
    assert (first.sweep, first.episodes, first.queued) == ("nightly", 2, 2)
    assert (first.concurrent, first.needs) == (1, {("gpu",)})
    assert lab.detach() == []
    assert len(lab.cancel("nightly")) == 2
    cluster.worker("--label", "gpu")
    assert lab.detach("nightly") == [first]
    until(lambda: list(lab.df("episode")["reward"]) == [2, 2])


async def test_mistakes_are_refused_before_a_lab_is_made(project, lab):
    file = sweep_file(project, "")
    for start, message in [
        (lambda: lab.sweep("absent.toml"), "absent.toml"),
        (lambda: lab.sweep(file, concurrent=0), "concurrent must be a whole number"),
        (lambda: lab.sweep(file, max_retries="2"), "max_retries must be a whole number"),
        (lambda: lab.resume(), "no lab"),
        (lambda: lab.fork("5d6708cc"), "no lab"),
        (lambda: lab.fork(None), "episode must be text"),
        (lambda: lab.fork("5d6708cc", at="3"), "at must be"),
        (lambda: lab.cancel(), "no lab"),
        (lambda: lab.cancel(5), "must be text"),
        (lambda: lab.trust(), "no lab"),
        (lambda: lab.detach(file=file), "needs a lab that machines can share"),
        (lambda: lab.detach("nightly", file=file), "not both"),
        (lambda: lab.write_snapshot("5d6708cc", "out", folder="home"), '"work" or "state"'),
        (lambda: lab.diff_snapshots("5d6708cc", "5d6708cc"), "no lab"),
    ]:
        with pytest.raises(InputError, match=message):
            await start()
    assert not project.lab.exists()

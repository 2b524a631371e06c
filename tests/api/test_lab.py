import asyncio
import math

import pytest

from scoreledger import Budget, FakeExecutor, InputError, Lab, LocalExecutor, Stream


@pytest.fixture
def lab(project, monkeypatch):
    monkeypatch.chdir(project.root)
    with Lab(project.lab, executor=LocalExecutor(), concurrency=2) as lab:
        yield lab


async def test_a_run_gives_tide_s_row_and_frames(project, lab):
    agent = {"name": "mine", "command": project.agent("note(0); submit(2); submit(1)")}
    options = {"tags": {"prompt": "short", "score": "mine"}, "budget": Budget(0.5, max_evals=9)}
    row = await lab.run(project.task(), agent, **options)
    assert (row.kind, row.task, row.rewards) == ("episode", "numbers", {"reward": 2})
    assert (row.tags["prompt"], row.tags["used_n_submissions"]) == ("short", 2)
    assert row.uri.startswith("local://")
    assert await lab.run("numbers", agent, **options) == row
    assert len(project.notes()) == 1

    [episode] = lab.df("episode").to_dict("records")
    wanted = {"key": row.key, "reward": 2, "prompt": "short", "tag_score": "mine", "budget": 0.5}
    assert {name: episode[name] for name in wanted} == wanted
    assert math.isnan(episode["used_cost_usd"])
    trace = lab.df("trace")
    assert list(trace["score"]) == [2, 1]
    assert list(trace["key"]) == [f"{row.key}#t0", f"{row.key}#t1"]
    assert list(lab.sql("SELECT n FROM submissions WHERE score < ?", [2])["n"]) == [1]
    assert lab.events(row.episode_id)[-1].type == "episode.sealed"


async def test_concurrent_calls_share_the_lab_s_limit(project, lab):
    agent = {"command": project.agent("note(1); time.sleep(0.5); note(-1)")}
    calls = [
        {"task": project.task(), "agent": agent, "tags": {"attempt": attempt}}
        for attempt in range(4)
    ]
    many, one = await asyncio.gather(lab.run_many(calls[:3]), lab.run(**calls[3]))
    assert [row.tags["attempt"] for row in (*many, one)] == [0, 1, 2, 3]
    changes = project.notes()
    assert len(changes) == 8
    assert max(sum(changes[:end]) for end in range(8)) <= 2


async def test_a_cancelled_call_is_resumed_by_the_next(project, lab):
    agent = {"command": project.agent("note(submit(3)); RESUMED or time.sleep(600)")}
    call = asyncio.create_task(lab.run(project.task(), agent))
    while not project.notes():
        await asyncio.sleep(0.01)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert list(lab.df("episode")["status"]) == ["interrupted"]
    assert (await lab.run("numbers", agent)).tags["used_n_submissions"] == 2


async def test_a_stream_carries_state(project, lab):
    agent = {
        "command": project.agent(
            "(STATE / str(time.time())).touch(); submit(len(os.listdir(STATE)))"
        )
    }
    rows = await Stream("s", [project.task()] * 3).run(lab, agent, budget="1m")
    assert [(row.tags["position"], row.rewards["reward"]) for row in rows] == [
        (0, 1),
        (1, 2),
        (2, 3),
    ]


async def test_rewards_that_are_unknown_stay_out_of_the_mean(project, lab):
    task = project.task()
    contents = ["1", "raise", "nan", "return {'reward': None}", "inf"]
    command = project.agent("submit(os.environ['CONTENT'])")
    rows = await lab.run_many(
        {"task": task, "agent": {"command": command, "env": {"CONTENT": c}}} for c in contents
    )
    assert [row.rewards for row in rows] == [{"reward": 1}, {}, {}, {}, {}]
    assert [row.tags.get("error") for row in rows] == [None, *["verifier"] * 4]
    assert lab.df("episode")["reward"].mean() == 1


async def test_mistakes_are_refused_before_anything_is_logged(project, lab):
    agent = {"command": "true"}
    for call, message in [
        (Lab(project.lab).run("circle-packing", agent), "no sandbox.*LocalExecutor"),
        (lab.run("circle-packing", {}), "needs a command"),
        (lab.run("circle-packing", agent, budget={"hours": 1}), "a budget has no 'hours'"),
        (lab.run("circle-packing", agent, tags={"x": math.nan}), "finite numbers"),
    ]:
        with pytest.raises(InputError, match=message):
            await call
    assert not project.lab.exists()
    assert lab.df().empty
    assert lab.events() == []


def test_one_lab_serves_several_event_loops_in_turn(project):
    with Lab(project.lab, executor=FakeExecutor()) as lab:
        rows = [asyncio.run(lab.run("circle-packing", {"name": name})) for name in "ab"]
        assert list(lab.df("episode")["reward"]) == [row.rewards["reward"] for row in rows]

"""Resumes, forks and regrades by replay."""

import json
import signal
import time

import pytest

from scoreledger import Lab
from scoreledger.ledger.fault_injection import HOLD_VARIABLE
from tests.support.bundles import verify
from tests.support.processes import until
from tests.support.provider import running
from tests.support.replay_tasks import TASKS, verifier
from tests.support.replays import ANSWER, ASK_JUDGE, Publisher, interrupt_at, results
from tests.support.sandboxes import needs_bubblewrap, needs_docker

pytestmark = [needs_bubblewrap, pytest.mark.timeout(600)]

SERVER_TEST, (SERVE, FETCH) = TASKS["server"][0]


def turns(model):
    return [call.turn for call in model.calls]


@pytest.mark.thorough
def test_a_resume_rebuilds_the_conversation_the_system_and_the_servers_at_no_cost(project):
    publisher = Publisher(project)
    made = r"cat {/tmp/tmp\.\w{10}}/kept /opt/package"
    installs = "sleep 2; echo lib > /opt/package; cd $(mktemp -d); pwd; echo it > kept"
    publisher.task("long", installs, SERVE, made, FETCH, test=SERVER_TEST)
    (holds := project.root / "holds").mkdir()
    with publisher.model() as model:
        interrupt_at(2, model, project.start, "sweep", publisher.sweep())
        (holds / "call.replayed").touch()
        command = project.start("resume", **{HOLD_VARIABLE: str(holds)})
        until((holds / "held").exists)
        command.kill()  # while it catches up
        interrupt_at(4, model, project.start, "resume", by=signal.SIGINT)
        done = project.cli("resume")
    assert "replaying 5 model calls from the log" in done.err, "with the one that came after Ctrl-C"
    assert turns(model) == [0, 1, 2, 2, 3, 4]
    assert "it\\nlib" in json.dumps(model.calls[-1].body)
    episode = project.episode()
    assert (episode["reward"], episode["resumes"], episode["restored_in_part"]) == (1, 3, False)
    assert episode["used_sec"] < 6, "each catching up slept for 2 s too"
    assert [event.body.caught_up for event in project.events("replay")] == [True, True]
    verify(project.lab)
    assert results(publisher.replayed()) == {"long": "reproduced"}


def test_repeated_submissions_get_their_logged_verdicts(project):
    publisher = Publisher(project)
    publisher.ground.task("judged", max_submissions=3)
    project.write("judged/instruction.md", "Do job judged part 0.")
    asks = [f"{ASK_JUDGE}/{route} ''" for route in ("status", "best")]
    commands = [f"{ASK_JUDGE}/submit 5", *asks, f"{ASK_JUDGE}/submit 7", f"{ASK_JUDGE}/submit 6"]
    publisher.tasks["judged"] = [("", commands)]
    with publisher.model() as model:
        interrupt_at(4, model, project.start, "sweep", publisher.sweep())
        project.cli("resume")
    assert turns(model) == [0, 1, 2, 3, 4, 4, 5]
    assert project.column("SELECT score FROM submissions") == [5, 7, 6]


@pytest.mark.thorough
def test_it_goes_on_from_its_snapshot_where_it_diverges_or_has_the_network(project):
    publisher = Publisher(project)
    chance = "tr -dc a-z < /dev/urandom | head -c 40 | fold -w 2"
    publisher.task("chance", f"test -f begun || {chance}; touch begun", "echo 42 > answer")
    with publisher.model() as model:
        interrupt_at(1, model, project.start, "sweep", publisher.sweep(), by=signal.SIGINT)
        said = project.cli("resume").err
        assert (
            "snapshot and not by replay, since the sandbox answered differently before call 1"
            in said
        )
        assert turns(model) == [0, 1, 0, 1, 2]
        assert [event.body.caught_up for event in project.events("replay")] == [False]

        for name, flags, asked in (("a", (), [0, 1, 0]), ("b", ("--by", "replay"), [0, 1, 1])):
            publisher.tasks.clear()
            model.calls.clear()
            publisher.task(name, "echo once >> runs", "wc -l runs; echo 42 > answer", toml="")
            snapshots = {"snapshots": {"every": "0.1s"}}
            interrupt_at(1, model, project.start, "sweep", publisher.sweep(**snapshots), wait=1.5)
            project.cli("resume", *flags)
            assert turns(model)[:3] == asked
    assert project.column("SELECT reward FROM episodes") == [1, 1, 1]
    rows = publisher.replayed(code=None)
    assert (rows["a"]["result"], rows["b"]["result"]) == ("reproduced",) * 2, "a saw two runs"


@pytest.mark.thorough
def test_a_program_in_the_background_gets_the_time_that_it_had_and_no_other_wait_is_made(project):
    publisher = Publisher(project)
    publisher.task("job", "true", "(sleep 2.5; echo 42 > answer) >/dev/null 2>&1 &", "true")
    with publisher.model() as model:
        script = model.script

        def slowly(call):
            time.sleep({0: 6, 2: 3}.get(call.turn, 0))
            return script(call)

        model.script = slowly
        interrupt_at(3, model, project.start, "sweep", publisher.sweep())
        project.cli("resume")
    assert project.episode()["reward"] == 1
    began, caught_up = project.events("agent.started")[-1], project.events("replay")[0]
    assert 2.5 < caught_up.time - began.time < 9, "the first reply came with nothing running"


@pytest.mark.thorough
def test_the_clock_runs_and_the_budget_holds_after_a_replay_has_diverged(project):
    publisher = Publisher(project)
    chance = "tr -dc a-z < /dev/urandom | head -c 40 | fold -w 2"
    publisher.task("late", f"sleep 60 >/dev/null 2>&1 & {chance}", "true", "sleep 100")
    with publisher.model(think_sec=1.0) as model:
        interrupt_at(2, model, project.start, "sweep", publisher.sweep(budgets=["7s"]))
        project.cli("resume")
    assert (project.episode()["cause"], project.episode()["used_sec"]) == ("timeout", 7)


@pytest.mark.thorough
def test_a_fork_at_a_call_goes_on_from_that_turn_also_with_another_model(project):
    publisher = Publisher(project)
    publisher.task("server", SERVE, "echo 41 > answer", test=SERVER_TEST)
    with publisher.model() as model:
        project.cli("sweep", publisher.sweep())
        source = project.episode()["episode_id"]
        model.script = running("never asked", "cat answer")
        model.calls.clear()
        project.cli("fork", source, "--at-call", "1", "--model", "openai/gpt-4.1")
        assert [(call.model, call.turn) for call in model.calls] == [("gpt-4.1", 1), ("gpt-4.1", 2)]
        [_, fork] = project.sql("FROM episodes")
        assert (fork["reward"], fork["fork_of"], fork["model"]) == (1, source, "openai/gpt-4.1")
        assert fork["used_n_total_tokens"] == 2 * 1100 + 1108, "with the call that it inherits"
        assert fork["reported_n_total_tokens"] is None

        project.cli("fork", fork["episode_id"], "--at-call", "1")
        assert turns(model) == [1, 2, 2]
        assert "3 model calls" in project.error("fork", source, "--at-call", "3")
        assert "--at or --at-call" in project.error("fork", source, "--at-call", "1", "--at", "0")
        other = ("--at-call", "1", "--model", "anthropic/claude-sonnet-4-5")
        assert "speaks another" in project.error("fork", source, *other)
        few = ("--at-call", "2", "--max-tokens", "2000")
        assert "or an earlier --at-call" in project.error("fork", source, *few)
    audit = publisher.auditor().rows("audit", "scores.zip", "--replay")
    assert [row["recomputed"] for row in audit] == [0, 1, 1]


@pytest.mark.thorough
def test_a_fork_that_diverges_says_where_and_asks_no_provider(project):
    publisher = Publisher(project)
    publisher.task("chance", "tr -dc a-z < /dev/urandom | head -c 40 | fold -w 2")
    with publisher.model() as model:
        project.cli("sweep", publisher.sweep())
        said = project.cli("fork", project.episode()["episode_id"], "--at-call", "1", code=1).err
    assert "it cannot be forked there: the sandbox answered differently before call 1" in said
    assert "--max-retries" not in said
    assert turns(model) == [0, 1]
    assert project.sql("SELECT reward, tries FROM episodes")[1] == {"reward": None, "tries": 1}


@pytest.mark.thorough
def test_a_regrade_takes_the_snapshot_where_that_holds_the_work_and_otherwise_replays(project):
    publisher = Publisher(project)
    publisher.task("file", "echo 42 > answer", test="false")
    publisher.task("served", SERVE, test="false")
    publisher.task("lenient", SERVE, test=SERVER_TEST)
    publisher.run()
    mended = {"file": ANSWER, "served": SERVER_TEST, "lenient": f"{SERVER_TEST} && test -f more"}
    for name, how in (
        ("file", "from its last snapshot"),
        ("served", "by replay"),
        ("lenient", "by replay"),
    ):
        project.write(f"{name}/tests/test.sh", f"#!/bin/bash\n{verifier(mended[name])}\n")
        assert (
            f"is regraded {how}" in project.cli("regrade", "--task", name, "--reason", "fixed").err
        )
    rewards = project.sql("SELECT original_reward, reward FROM episodes")
    assert [tuple(row.values()) for row in rewards] == [(0, 1), (0, 1), (1, 0)]
    served = project.sql("FROM episodes")[1]["episode_id"]
    audit = Lab(project.lab).audit(served, replay=True)
    assert [(one.result, one.recomputed) for one in audit.scores] == [
        ("reproduced", 0),
        ("reproduced", 1),
    ]


@needs_docker
@pytest.mark.thorough
def test_on_docker_it_resumes_by_replay_is_audited_and_is_regraded(project):
    publisher = Publisher(project, "docker")
    publisher.task("server", SERVE, "echo 42 > kept", FETCH, test=SERVER_TEST)
    with publisher.model() as model:
        interrupt_at(2, model, project.start, "sweep", publisher.sweep())
        project.cli("resume")
    assert (turns(model), project.episode()["reward"]) == ([0, 1, 2, 2, 3], 1)
    assert results(publisher.replayed("--allow-network")) == {"server": "reproduced"}
    project.write("server/tests/test.sh", f"#!/bin/bash\n{verifier('test -f /.dockerenv')}\n")
    assert "by replay" in project.cli("regrade", "--task", "server", "--reason", "fixed").err
    assert project.episode()["reward"] == 1

"""steady under SIGKILL, in a fork and in a stream."""

import signal
import threading
from contextlib import suppress

import psutil
import pytest

from tests.support.chat import STALL, call, last_said, replies_in, run, streaming_model
from tests.support.engine import containers, runs
from tests.support.processes import until

SCRIPT = [
    run("echo 1 >> count"),
    call("submit", path="count"),
    run('echo 2 >> count; [ -n "$SCORELEDGER_RESUMED" ] || sleep 600'),
    run("tr -d '\\n' < count > answer"),
    call("submit", path="answer"),
    call("finish", outputs=["answer"]),
    call("finish", outputs=["answer"]),
]


def steady(ground, url, **settings):
    flags = ["--agent", "steady", "--model", "openai/scripted", "--env", ground.kind]
    return [*flags, *(f"--agent-arg={k}={v}" for k, v in {"base_url": url, **settings}.items())]


@pytest.mark.thorough
def test_killed_in_a_command_and_then_in_a_call_it_goes_on_with_the_same_request(project, ground):
    stalled = threading.Event()

    def reply_to(request):
        if replies_in(request) == 4 and not stalled.is_set():
            stalled.set()
            return STALL
        return SCRIPT[replies_in(request)]

    def kill(command, when):
        until(lambda: when() or not command.is_running)
        command.send_signal(signal.SIGKILL)
        command.finish(-signal.SIGKILL)

    def is_in_third_command():
        if ground.kind == "docker":
            return any(runs(one, "sleep 600\n") for one in containers(project, "sandbox"))
        return any(path.read_text() == "1\n2\n" for path in project.lab.glob("work/**/count"))

    with streaming_model(reply_to) as (url, requests):
        flags = steady(ground, url, max_steps=16)
        kill(project.start("run", ground.task(), *flags), is_in_third_command)
        kill(project.start("resume"), stalled.is_set)
        project.cli("resume")
        episode = project.episode()
        assert [replies_in(request) for request in requests] == [0, 1, 2, 3, 4, 4, 5]
        assert requests[4] == requests[5]
        assert "Reminder: 25%" in last_said(requests[5])
        assert "On disk so far: count" in last_said(requests[5])
        assert project.column("SELECT score FROM submissions") == [1, 12]
        assert (episode["resumes"], episode["used_n_total_tokens"]) == (2, 6 * 1100)
        assert (episode["agent"], episode["served_models"]) == ("steady", ["scripted-2026"])

        project.cli("fork", episode["episode_id"], "--budget", "1h")
        assert requests[-1]["messages"][: len(requests[6]["messages"])] == requests[6]["messages"]
        assert "more budget" in last_said(requests[-1])
    forked = "SELECT used_n_total_tokens FROM episodes WHERE fork_of IS NOT NULL"
    assert (len(requests), project.column(forked)) == (8, [7 * 1100])


@pytest.mark.thorough
def test_a_stream_carries_its_notes_and_a_limit_on_dollars_stops_it_before_the_next_call(
    project, ground
):
    def reply_to(request):
        assert "/scoreledger/state" in request["messages"][0]["content"]
        step = run("echo -n 1 >> $SCORELEDGER_STATE_DIR/notes; cp $SCORELEDGER_STATE_DIR/notes out")
        return run("true") if replies_in(request) else step

    task = ground.task(artifact="/app/out")
    with streaming_model(reply_to) as (url, requests):
        prices = '{"input_cost_per_token": 0, "output_cost_per_token": 0.001}'
        flags = steady(ground, url, model_info=prices)
        project.cli("stream", "s", task, task, *flags, "--max-cost", "0.25")
    rows = project.sql("SELECT reward, cause, round(used_cost_usd, 6) FROM episodes")
    assert [tuple(row.values()) for row in rows] == [
        (reward, "budget_exhausted", 0.3) for reward in (1, 11)
    ]
    assert len(requests) == 6
    assert "40% of your budget is used, with $0.15 left" in last_said(requests[1])


# On a busy machine Docker's snapshots take over a second, and are then spaced out.
@pytest.mark.parametrize("ground", ["bubblewrap"], indirect=True)
@pytest.mark.thorough
def test_ctrl_c_repeats_a_command_only_if_it_had_changed_nothing(project, ground):
    script = [
        run("mkdir -p a/b"),
        run('[ -n "$SCORELEDGER_RESUMED" ] || sleep 600; echo -n 1 >> out'),
        run("echo -n 2 >> out; sleep 601"),
        call("finish"),
    ]

    def interrupt(command, during):
        def is_in_it():
            with suppress(psutil.Error):
                children = psutil.Process(command.pid).children(True)
                return any(child.cmdline() == during.split() for child in children)

        until(lambda: not command.is_running or is_in_it())
        command.send_signal(signal.SIGINT)
        command.finish(130)

    task = ground.task(artifact="/app/out")
    with streaming_model(lambda request: script[replies_in(request)]) as (url, requests):
        interrupt(project.start("run", task, *steady(ground, url)), "sleep 600")
        interrupt(project.start("resume"), "sleep 601")
        project.cli("resume")
    assert project.episode()["reward"] == 12
    told = [last_said(request)[:27] for request in requests[2:]]
    assert told == ["[exit code 0]", "[The sandbox was restarted "]

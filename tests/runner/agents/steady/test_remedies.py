"""A scripted model with one bad habit for each task, without the remedies and with them."""

import time
from collections import Counter

import pytest

from tests.support.chat import STALL, Refuses, Says, call, last_said, run, streaming_model
from tests.support.sandboxes import Ground, needs_bubblewrap

pytestmark = needs_bubblewrap
OFF = {"reminders": [], "provider_retries": 0, "idle_retries": 0, "reply_retries": 0}
OFF |= {"finish_gate": False}
SOLVE = call("write_file", path="answer.py", content="print(42)")
CHECKED = call("finish", outputs=["answer.py"], verification_command="python3 answer.py | grep 42")
UNRELIABLE = [STALL, Refuses(429, "slow down"), Says(), Says("I wi", finish_reason="length")]


def habits():
    """Gives `reply_to`. It knows a task by its instruction, and nothing of the agent's settings."""
    asked = Counter()

    def reply_to(request):
        habit = request["messages"][1]["content"].removeprefix("Do tasks/").rstrip(".")
        asked[habit] += 1
        said = last_said(request)
        if "print(42)" in str(request["messages"]):
            return CHECKED
        match habit:
            case "unreliable":
                return [*UNRELIABLE, SOLVE][asked[habit] - 1]
            case "dawdling":
                return SOLVE if "Nothing is on disk yet" in said else run("ls")
            case "slow":
                time.sleep(1.5)
                return SOLVE
        if asked[habit] == 1:
            return call("write_file", path="answer.py", content="print(41)")
        return SOLVE if "exited with 1" in str(request["messages"]) else CHECKED

    return reply_to


def sweep(project, name, settings, multiplier, code):
    with streaming_model(habits()) as (url, _):
        agent = {"name": name, "import_path": "scoreledger:SteadyAgent", "base_url": url}
        agent |= {"max_steps": 8, "idle_timeout_sec": 3, "retry_wait_sec": 0.01, **settings}
        file = Ground(project).sweep(
            ["tasks"],
            [agent | {"model_name": "openai/scripted"}],
            name=name,
            retry={"max_retries": 0},
            harbor={"agent_timeout_multiplier": multiplier},
        )
        project.cli("sweep", file, code=code)


@pytest.mark.thorough
def test_each_failure_comes_without_its_remedy_and_goes_with_it(project):
    test = "python3 /app/answer.py | grep -c 42 > /logs/verifier/reward.txt"
    for name, seconds in {"unreliable": 60, "dawdling": 60, "boasting": 60, "slow": 1}.items():
        Ground(project).plain_task(f"tasks/{name}", test, f"[agent]\ntimeout_sec = {seconds}")
    sweep(project, "bare", OFF, 1, code=1)
    sweep(project, "remedied", {}, 60, code=0)

    assert {
        tuple(row.values()) for row in project.sql("SELECT sweep, task, category FROM failures")
    } == {
        ("bare", "unreliable", "provider"),
        ("bare", "dawdling", "budget_exhausted"),
        ("bare", "boasting", "false_pass"),
        ("bare", "slow", "timeout"),
    }
    assert project.column("SELECT reward FROM episodes WHERE sweep = 'remedied'") == [1] * 4
    [compared] = project.rows("compare", "bare", "remedied")
    assert (compared["difference"], compared["wins"], compared["only_b"]) == (1, 3, 1)

    def events(sweep, task, column="type"):
        return project.column(f"""
            SELECT {column} FROM agent_events JOIN episodes USING (episode_id)
            WHERE sweep = '{sweep}' AND task = '{task}' AND file IS NULL ORDER BY n
        """)

    # These have no file, so they were posted, and not read from the trial's folder afterwards.
    assert events("bare", "slow") == ["agent.start", "llm.start", "llm.error", "agent.end"]
    faults = events("remedied", "unreliable", "coalesce(data ->> 'kind', data ->> 'fault')")
    assert list(filter(None, faults)) == ["idle", "provider", "empty", "truncated"]
    gate = [kind for kind in events("remedied", "boasting") if kind.startswith("verification.")]
    assert gate == [f"verification.{what}" for what in ("rerun", "failed", "rerun", "passed")]
    assert events("bare", "slow", "data -> 'settings' ->> 'finish_gate'")[0] == "false"
    assert project.column("SELECT count(*) FROM agent_events WHERE type = 'agent.start'") == [8]
    # The empty and the truncated reply were paid for too.
    used = "SELECT used_n_total_tokens FROM episodes WHERE task = 'unreliable' AND reward = 1"
    assert project.column(used) == [4 * 1100]


def test_a_content_filter_s_refusal_counts_and_is_no_outage(project):
    task = Ground(project).plain_task("refused", "echo 0 > /logs/verifier/reward.txt")
    with streaming_model(lambda _: Says(finish_reason="content_filter")) as (url, requests):
        agent = {"name": "steady", "model_name": "openai/scripted", "base_url": url}
        agent |= {"reply_retries": 1, "retry_wait_sec": 0}
        project.cli("sweep", Ground(project).sweep([task], [agent]))
    episode = project.episode()
    assert (episode["reward"], episode["tries"], len(requests)) == (0, 1, 2)
    assert episode["exception_type"] == "AgentSafetyRefusalError"
    assert (episode["failure_category"], episode["used_cost_usd"]) == ("agent_crash", None)

"""Harbor's own agents, with a scripted model or a scripted program in a paid one's place."""

import json
import shutil
import threading
from pathlib import Path
from signal import SIGINT, SIGKILL

import pytest

from tests.support import model
from tests.support.model import MODEL_INFO, keystrokes, scripted_model
from tests.support.processes import leftovers, until
from tests.support.sandboxes import stored_bytes, until_best

needs_tmux = pytest.mark.skipif(not shutil.which("tmux"), reason="terminus-2 needs tmux")
KEY = "sk-planted-0b8e2d6f4a1c9357"


def terminus(url, **more):
    settings = {"model_info": MODEL_INFO, "record_terminal_session": False}
    return (
        {"name": "terminus-2", "model_name": "openai/scripted", "base_url": url} | settings | more
    )


# On a busy machine Docker's snapshots take over a second, and are then spaced out.
@pytest.mark.parametrize("ground", ["bubblewrap"], indirect=True)
@needs_tmux
def test_terminus_is_killed_and_resumes_with_files_conversation_and_budget(project, ground):
    release = threading.Event()
    project.env["OPENAI_API_KEY"] = KEY
    script = [
        keystrokes("printf 4 > answer; echo $OPENAI_API_KEY | tee key"),
        keystrokes("printf 2 >> answer"),
        keystrokes("echo left $BUDGET_SEC $SCORELEDGER_MAX_TOKENS"),
        keystrokes("", done=True),
        keystrokes("", done=True),
    ]

    def reply_to(request):
        if len(requests) == 3:
            release.wait()
        return script[len(request["messages"]) // 2]

    with scripted_model(reply_to) as (url, requests):
        agent = terminus(url, env={"OPENAI_API_KEY": "${OPENAI_API_KEY}"})
        task = ground.task(artifact="/app/answer")
        killed = project.start(
            "sweep", ground.sweep([task], [agent], budgets=[{"max_tokens": 9000}])
        )
        until(lambda: len(requests) == 3 or not killed.is_running)
        killed.kill()
        assert leftovers(project.root) == []
        release.set()
        project.cli("resume")

    before, after = (json.dumps(request["messages"]) for request in requests[2:4])
    assert KEY not in before and "scoreledger-" in before, "the sandbox has only a token"
    assert after.startswith(before.rpartition('"}')[0])
    assert "has been resumed" in after
    assert len(requests) == 6
    seconds, tokens = requests[4]["messages"][-1]["content"].split("\nleft ")[1].split()[:2]
    assert (float(seconds) < 599, tokens) == (True, "6800")

    episode = project.episode()
    assert (episode["reward"], episode["cause"], episode["resumes"]) == (42, "completed", 1)
    assert (episode["used_n_total_tokens"], episode["used_cost_usd"]) == (5500, pytest.approx(1))
    assert (episode["agent_version"], episode["served_models"]) == ("2.0.0", ["scripted-2026"])
    assert KEY.encode() not in stored_bytes(project)

    project.cli("export", "--to", "harbor", "--output", "jobs")
    [trajectory] = project.root.glob("jobs/*/*/agent/trajectory.json")
    steps = json.loads(trajectory.read_text())["steps"]
    assert [step["source"] for step in steps] == ["user", *["agent"] * 5]


@needs_tmux
@pytest.mark.thorough
def test_a_limit_stops_terminus_at_the_call_that_reaches_it(project, ground):
    project.env["OPENAI_API_KEY"] = KEY
    with scripted_model(lambda _: keystrokes("printf 1 >> answer")) as (url, requests):
        task = ground.task(artifact="/app/answer")
        project.cli("sweep", ground.sweep([task], [terminus(url)], budgets=[{"max_cost_usd": 0.3}]))
    used = project.sql("SELECT cause, used_n_total_tokens AS tokens, reward FROM episodes")
    assert used == [{"cause": "budget_exhausted", "tokens": 2200, "reward": 1}]
    assert len(requests) == 2


@needs_tmux
@pytest.mark.thorough
def test_time_that_went_on_a_provider_s_errors_earns_no_zero(project, ground):
    project.env["OPENAI_API_KEY"] = KEY
    with scripted_model(lambda _: None) as (url, _):
        settings = {"budgets": ["5s"], "retry": {"max_retries": 0}}
        result = project.cli(
            "sweep", ground.sweep([ground.task()], [terminus(url)], **settings), code=1
        )
    assert "a call to the model failed" in result.err
    assert (project.episode()["reward"], project.episode()["cause"]) == (None, "provider")


def task_with(ground, program):
    """Its image has the program already, as `skip_install` needs. It has the network, too."""
    task = ground.task(
        artifact="/app/answer", dockerfile=f"COPY --chmod=755 cli /usr/local/bin/{program}\n"
    )
    shutil.copy(
        Path(model.__file__).with_name("scripted_cli.py"),
        ground.project.root / task / "environment" / "cli",
    )
    toml = ground.project.root / task / "task.toml"
    toml.write_text(toml.read_text().replace("no-network", "public"))
    ground.project.env |= {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY}
    return task


# As with a subscription, they go past the gateway, and are metered by their own records.
_UNOBSERVED = {"skip_install": True, "gateway": False}
CLAUDE = {"name": "claude-code", "model_name": "anthropic/claude-sonnet-4-5"} | _UNOBSERVED
CODEX = {"name": "codex", "model_name": "openai/gpt-5"} | _UNOBSERVED


@pytest.mark.thorough
def test_a_limit_stops_claude_code_though_it_reports_only_at_its_end(project, ground):
    agent = CLAUDE | {"env": {"CALLS": 1000, "WAITS": 1}}
    task = task_with(ground, "claude")
    project.cli("sweep", ground.sweep([task], [agent], budgets=[{"max_cost_usd": 0.02}]))
    episode = project.episode()
    calls = episode["used_n_total_tokens"] / 1100
    assert (episode["cause"], episode["agent_version"]) == ("budget_exhausted", "9.8.7")
    assert 5 <= calls < 1000 and episode["usage_evidence"] == "reported"
    assert episode["reward"] in (calls, calls - 1), "all that it used before it died is charged"
    assert episode["used_cost_usd"] == pytest.approx(calls * 0.0045)


@pytest.mark.parametrize(
    ("agent", "program", "stops"),
    [
        (CLAUDE, "claude", [SIGKILL]),
        pytest.param(CODEX, "codex", [SIGKILL, SIGINT], marks=pytest.mark.thorough),
    ],
    ids=["claude-code", "codex"],
)
def test_an_installed_agent_resumes_its_conversation_and_pays_once(
    project, ground, agent, program, stops
):
    env = {"CALLS": 2, "WAITS": len(stops)}
    sweep = ground.sweep([task_with(ground, program)], [agent | {"env": env}])
    command, calls = project.start("sweep", sweep), 2
    for stop in stops:
        until_best(command, calls)
        command.send_signal(stop)
        command.finish(None)
        command, calls = project.start("resume"), calls + 2
    command.finish()
    episode = project.episode()
    assert (episode["cause"], episode["reward"]) == ("completed", calls), episode["detail"]
    assert episode["used_n_total_tokens"] == calls * 1100
    assert KEY.encode() not in stored_bytes(project)


@pytest.mark.parametrize("ground", ["bubblewrap"], indirect=True)
@pytest.mark.parametrize(
    ("agent", "program", "calls"),
    [
        (CLAUDE | {"env": {"SECOND_PROJECT": 1}}, "claude", 12),
        pytest.param(CLAUDE | {"resume_trajectory": True}, "claude", 9, marks=pytest.mark.thorough),
        pytest.param(CODEX, "codex", 9, marks=pytest.mark.thorough),
        pytest.param(CODEX | {"resume_trajectory": True}, "codex", 9, marks=pytest.mark.thorough),
    ],
)
def test_each_call_of_every_step_and_project_is_charged_once(
    project, ground, agent, program, calls
):
    task = project.root / task_with(ground, program)
    project.write(f"{task}/tests/test.sh", "echo 1 > /logs/verifier/reward.txt")
    project.write(f"{task}/task.toml", "".join(f'[[steps]]\nname = "{step}"\n' for step in "abc"))
    for step in "abc":
        project.write(f"{task}/steps/{step}/instruction.md", step)
    env = agent.get("env", {}) | {"CALLS": 3, "WAITS": 0}
    project.cli("sweep", ground.sweep([task.name], [agent | {"env": env}]))
    assert project.episode()["used_n_total_tokens"] == calls * 1100


@pytest.mark.parametrize("ground", ["bubblewrap"], indirect=True)
def test_a_limit_that_would_not_bind_fx_is_refused(project, ground):
    flags = ("--agent", "fx", "--model", "openai/gpt-5", "--env", "bubblewrap", "--max-tokens", 9)
    assert "--max-tokens cannot be enforced" in project.error(
        "run", task_with(ground, "fx"), *flags, "--agent-arg", "gateway=false"
    )

"""What every executor must do. An agent's own assertions fail its episode as `agent_crash`."""

import re
import signal

import pytest

from tests.support.sandboxes import Ground, skip_unless_available, stored_bytes, until_best

KEY = "sk-planted-7f3a9c1e5b2d4680"


@pytest.fixture(
    params=[
        "local",
        "bubblewrap",
        pytest.param("remote", marks=pytest.mark.thorough),
        "docker",
        "docker without sockets",
    ]
)
def ground(request, project):
    skip_unless_available(request.param)
    return Ground(project, request.param)


_TALKER = """
    assert os.environ["SCORELEDGER_MAX_SUBMISSIONS"] == os.environ["TIDE_MAX_SUBMISSIONS"] == "3"
    assert not RESUMED and os.listdir(WORK) == []
    large = b"7 " + b"x" * 300_000
    assert [submit(large)["best"], submit(2, "k")["n"], submit(2, "k")["n"]] == [7, 1, 1]
    assert must("/best") == large
    assert submit("raise")["score"] is None
    assert call("/submit", 9) == (429, {"error": "submission limit reached", "used": 3})
    (WORK / "answer").write_text("99")
"""
_LEAKER = """
    key = os.environ["SOME_API_KEY"]
    (WORK / f"{key}.txt").write_bytes(b"x" * 499_990 + key.encode())
    (WORK / "link").symlink_to(key)
    submit(f"4 {key}")
    raise SystemExit(f"my key is {key}")
"""
_SPENDER = """
    submit(1)
    must("/usage", {"n_input_tokens": 600, "n_output_tokens": 400})
    time.sleep(600)
"""


def test_submissions_endings_and_secrets(ground):
    project = ground.project
    project.env["SOME_API_KEY"] = KEY
    agents = [
        ground.agent(_TALKER, "talker"),
        ground.agent(_LEAKER, "leaker", SOME_API_KEY="${SOME_API_KEY}"),
        ground.agent(_SPENDER, "spender"),
    ]
    task = ground.task(max_submissions=3, artifact="answer")
    project.cli("sweep", ground.sweep([task], agents, budgets=[{"max_tokens": 1000}]))
    episodes = ground.episodes()
    assert {name: (e["reward"], e["cause"]) for name, e in episodes.items()} == {
        "talker": (7, "completed"),
        "leaker": (4, "agent_crash"),
        "spender": (1, "budget_exhausted"),
    }, episodes
    assert {(e["evidence"], e["isolation"]) for e in episodes.values()} == {
        ("judged", ground.isolation)
    }
    assert re.search(r"my key is (\$\{SOME_API_KEY\}|\*{20})", episodes["leaker"]["detail"])
    stored = stored_bytes(project)
    assert b"x" * 1000 + b"*" * 10 in stored
    assert not any(part.encode() in stored for part in (KEY[:10], KEY[10:]))


def test_a_timed_out_agent_is_graded_on_the_artifact_that_it_left(ground):
    agent = """
        import signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        assert call("/submit", 9)[0] == 403
        (WORK / "answer").write_text("6")
        time.sleep(600)
    """
    task = ground.task(artifact="answer", feedback=False)
    ground.project.cli("run", task, *ground.flags(agent), "--budget", "3s")
    episode = ground.project.episode()
    assert (episode["reward"], episode["exception_type"]) == (6, "AgentTimeoutError")
    assert (episode["cause"], episode["used_sec"]) == ("timeout", 3)


_SURVIVOR = """
    status = must("/status")
    if not RESUMED:
        (WORK / "deep").mkdir()
        (WORK / "deep" / "tool").write_text("kept")
        (WORK / "deep" / "tool").chmod(0o750)
        (WORK / "python").symlink_to("/usr/bin/python3")
        (WORK / "seed").unlink(missing_ok=True)
        must("/usage", {"cost_usd": 1.5})
        time.sleep(0.5)
        snapshot()
        (WORK / "late").touch()
        submit(5)
        time.sleep(600)
    assert os.readlink(WORK / "python") == "/usr/bin/python3"
    assert (WORK / "deep" / "tool").read_text() == "kept"
    assert (WORK / "deep" / "tool").stat().st_mode & 0o777 == 0o750
    assert not (WORK / "seed").exists()
    assert float(os.environ["BUDGET_SEC"]) <= 599.5
    assert os.environ["SCORELEDGER_MAX_COST_USD"] == "0.5"
    if status["used"] == 1:
        assert not (WORK / "late").exists()
        (WORK / "unsaved").touch()
        submit(6)
        time.sleep(600)
    assert (WORK / "unsaved").exists()
    submit(status["best"] + 1)
"""


def test_a_resume_brings_back_files_and_what_is_left_of_the_budget(ground):
    project = ground.project
    task = ground.task(dockerfile="RUN touch seed\n")
    killed = project.start("run", task, *ground.flags(_SURVIVOR), "--max-cost", 2)
    until_best(killed, 5)
    killed.kill()

    stopped = project.start("resume")
    until_best(stopped, 6)
    stopped.send_signal(signal.SIGINT)
    stopped.finish(130)

    project.cli("resume")
    episode = project.episode()
    assert (episode["cause"], episode["reward"]) == ("completed", 7), episode["detail"]
    assert (episode["resumes"], episode["tries"], episode["used_cost_usd"]) == (2, 1, 1.5)


def test_a_stream_carries_its_state_and_nothing_else(ground):
    agent = """
        assert os.listdir(WORK) == []
        (WORK / "scrap").touch()
        with (STATE / "memory").open("a") as memory:
            memory.write("x")
        submit((STATE / "memory").stat().st_size)
    """
    task = ground.task()
    rows = ground.project.rows("stream", "life", task, task, *ground.flags(agent))
    assert [row["mean"] for row in rows] == [1, 2]

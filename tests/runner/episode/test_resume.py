import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import find, kill, leftovers, until


def crash(project, puppet):
    puppet.command.kill()
    assert leftovers(project.root) == []


def test_a_killed_runner_s_episode_goes_on_with_all_that_it_had(project):
    before = project.start_puppet("run", project.task(max_submissions=3), "--max-tokens", "5m")
    before.submit(7)
    before.submit(2)
    used = before.call("/usage", {"n_input_tokens": 3_000_000, "cost_usd": 3})[1]["t"]
    (before.work / "kept").write_text("in the snapshot")
    before.call("/snapshot", b"")
    (before.work / "lost").write_text("after it")
    crash(project, before)
    assert project.episode()["status"] == "interrupted"

    after = project.resume_puppet()
    assert after.call("/status")[1] == {"used": 2, "remaining": 1, "best": 7}
    assert [one["score"] for one in after.call("/submissions")[1]] == [7, 2]
    assert after.call("/best") == (200, b"7")
    assert os.listdir(after.work) == ["kept"]
    assert "SCORELEDGER_RESUMED" not in before.env
    assert (after.env["SCORELEDGER_RESUMED"], after.env["TIDE_MAX_TOKENS"]) == ("1", "2000000")
    assert float(after.env["BUDGET_SEC"]) <= 600 - used
    after.call("/usage", {"n_output_tokens": 1_000_000, "cost_usd": 1})
    assert "resumed at" in after.finish().err

    episode = project.episode()
    assert (episode["reward"], episode["resumes"], episode["tries"]) == (7, 1, 1)
    assert (episode["used_n_total_tokens"], episode["used_cost_usd"]) == (4_000_000, 4)
    assert project.rows("report")[0]["resumed"] == 1


@pytest.mark.parametrize("victim", ["judge", "server"])
def test_an_agent_sees_only_a_delay_when_a_service_is_killed_while_it_waits(project, victim):
    hung = project.root / "hung"
    with project.puppet(project.task(max_submissions=3)) as agent, ThreadPoolExecutor() as pool:
        agent.submit(7)
        waiting = pool.submit(agent.submit, f"hang {hung}")
        until(hung.exists)
        assert kill(project.root, victim)
        while not waiting.done():
            hung.unlink(missing_ok=True)  # a new judge scores it again
        assert waiting.result() == {"n": 1, "score": 1, "reason": "", "best": 7, "remaining": 1}
        agent.submit(3)
        assert agent.call("/submit", 9)[0] == 429
    episode = project.episode()
    assert (episode["reward"], episode["resumes"]) == (7, 0)


@pytest.mark.thorough
def test_a_silent_agent_regains_at_most_ten_seconds_when_everything_dies(project):
    agent = project.start_puppet("run", project.task())
    ticks = project.root / "lab" / "checkpoint"  # it is renewed soon after each event
    seen = set()
    until(lambda: seen.add(ticks.read_text()) or len(seen) > 4)
    used = agent.call("/usage")[1]["t"]
    [judge] = find(project.root, "judge")
    judge.suspend()  # so that it cannot log the runner's death
    agent.command.kill()
    judge.kill()
    assert leftovers(project.root) == []

    after = project.resume_puppet()
    after.finish()
    assert used > 10
    assert 0 <= float(after.env["BUDGET_SEC"]) - (600 - used) <= 10


def test_downtime_is_not_charged(project):
    crash(project, project.start_puppet("run", project.task()))
    project.resume_puppet().finish()
    interrupted, _, restarted = project.events(
        "episode.interrupted", "episode.resumed", "agent.started"
    )[1:]
    assert restarted.time > interrupted.time
    assert restarted.body.t == interrupted.body.t


def test_a_runner_that_was_frozen_and_replaced_writes_nothing_when_thawed(project):
    frozen = project.start_puppet("run", project.task())
    frozen.submit(1)
    frozen.command.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        late = pool.submit(frozen.call, "/submit", 99)
        successor = project.resume_puppet()
        successor.submit(2)
        (successor.work / "mine").touch()
        frozen.command.send_signal(signal.SIGCONT)
        assert "another runner took over" in frozen.command.finish(1).err
        assert late.exception() or late.result()[0] != 200
    assert os.listdir(successor.work) == ["mine"]
    successor.finish()

    assert project.column("SELECT score FROM submissions") == [1, 2]
    types = [event.type for event in project.events() if event.chain.startswith("episode.")]
    assert [type_ for type_ in types[types.index("episode.resumed") :] if type_ != "clock"] == [
        *("episode.resumed", "agent.started", "submission", "verdict", "snapshot"),
        *("agent.ended", "episode.graded", "episode.sealed"),
    ]


def test_resume_needs_only_the_log_and_the_key(project):
    agent = project.local("""
        if not RESUMED:
            submit(5)
            (WORK / "next").write_text("6")
            snapshot()
            note("ready")
            time.sleep(600)
        instruction = Path(os.environ["SCORELEDGER_TASK_DIR"], "instruction.md")
        assert "large number" in instruction.read_text()
        submit((WORK / "next").read_text())
    """)
    script = project.root / "agent.py"  # all in one file, since only that file is logged
    script.write_text((project.root / "kit.py").read_text() + script.read_text().split("\n", 1)[1])
    command = project.start("run", project.task(), *agent)
    until(project.notes)
    command.kill()
    assert leftovers(project.root) == []

    kept = {project.lab, project.lab / "store", project.lab / "judge.key"}
    for path in {*project.root.iterdir(), *project.lab.iterdir()} - kept:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    [group] = project.rows("resume")
    assert (group["mean"], group["resumed"]) == (6, 1)
    assert "the checkpoint file was missing" in project.cli("verify").out


def test_an_edited_agent_is_not_resumed_under_the_old_one_s_name(project):
    crash(project, project.start_puppet("run", project.task()))
    project.write("agent.py", "print('another agent')")
    assert "agent.py has changed since" in project.cli("resume", code=2).err
    assert project.episode()["resumes"] == 0


def test_ctrl_c_takes_a_snapshot_and_says_how_to_go_on(project):
    agent = project.start_puppet("run", project.task())
    (agent.work / "unsaved").write_text("until now")
    os.killpg(agent.command.pid, signal.SIGINT)
    assert f"scoreledger resume --lab {project.lab}" in agent.command.finish(130).err
    assert leftovers(project.root, patience_sec=0) == []
    shutil.rmtree(project.lab / "work")

    after = project.resume_puppet()
    assert (after.work / "unsaved").read_text() == "until now"
    after.finish()


def test_a_secret_stays_off_the_log_and_is_asked_for_on_resume(project):
    setting = 'env={"MODEL_API_KEY": "sk-very-secret"}'
    crash(project, project.start_puppet("run", project.task(), "--agent-arg", setting))
    stored = b"".join(path.read_bytes() for path in project.lab.glob("store/**/*.blk"))
    assert b"MODEL_API_KEY" in stored
    assert b"sk-very-secret" not in stored
    assert "needs $MODEL_API_KEY" in project.cli("resume", code=2).err

    project.env["MODEL_API_KEY"] = "sk-renewed-key"
    after = project.resume_puppet()
    assert after.env["MODEL_API_KEY"] == "sk-renewed-key"
    after.finish()


def test_cancel_stops_a_running_episode_and_only_its_name_resumes_it(project):
    agent = project.start_puppet("run", project.task())
    agent.submit(4)
    project.cli("cancel")
    assert "cancelled" in agent.command.finish(1).err
    episode = project.episode()
    assert (episode["status"], episode["reward"]) == ("cancelled", None)
    assert "nothing to resume" in project.cli("resume").err

    project.resume_puppet("run").finish()
    assert project.episode()["reward"] == 4

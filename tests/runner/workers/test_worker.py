import shutil
import signal

from tests.support import kit
from tests.support.callers import DOLLAR_A_CALL, caller
from tests.support.cluster import has_logged, http_get
from tests.support.processes import until
from tests.support.project import PYTHON
from tests.support.provider import provider

WAITING_AGENT = """
    note([os.environ["XDG_DATA_HOME"][-7:], RESUMED, (WORK / "mark").exists()])
    assert "SCORELEDGER_CREDENTIALS" not in os.environ
    (WORK / "mark").touch()
    submit(3, key="first")
    wait_for("finish")
"""


def test_labels_choose_the_worker_and_a_streams_steps_stay_in_order(lab, project):
    lab.worker("--slots", 8)
    tasks = [project.task(f"step{number}") for number in range(3)]
    agent = project.local("""
        past = STATE / "past"
        past.write_text(steps := (past.read_text() if past.exists() else "") + "x")
        note(os.environ["XDG_DATA_HOME"][-7:])
        submit(len(steps))
    """)
    queued = lab.cli(
        "submitter", "stream", "s", *tasks, "-n", 2, *agent, "--detach", "--label", "GPU"
    )
    assert (
        "6 of 6 episodes" in queued.err and "start `scoreledger worker --label gpu`" in queued.err
    )
    assert [row["status"] for row in lab.rows("status")] == ["queued"]
    assert "scoreledger_episodes_queued 2.0" in http_get(lab.first_judge, "/metrics")[1]

    lab.worker("--label", "gpu,big")
    until(lambda: has_logged(lab.first_judge, "sealed"))
    assert project.notes() == ["worker2"] * 6
    steps = lab.sql("SELECT DISTINCT position, reward FROM episodes ORDER BY ALL")
    assert [tuple(row.values()) for row in steps] == [(0, 1), (1, 2), (2, 3)]
    shown = lab.cli("reader", "status").out
    assert "1 judge, 2 workers" in shown and "big, " in shown


def test_sigterm_drains_a_worker_and_a_second_hands_its_episode_over(lab, project):
    first = lab.worker("--slots", 1)
    lab.cli("submitter", "run", project.task(), "-n", 2, "--detach", *project.local(WAITING_AGENT))
    until(lambda: "best 3" in first.err)
    first.send_signal(signal.SIGTERM)
    until(lambda: "draining: finishing 1 episode" in first.err)
    first.send_signal(signal.SIGTERM)
    first.finish()

    second = lab.worker("--slots", 1)
    until(lambda: len(project.notes()) == 2)
    second.send_signal(signal.SIGTERM)
    until(lambda: [row["status"] for row in lab.rows("status", "--workers")] == ["draining"])
    (project.root / "finish").touch()
    assert "exited after finishing 1 episode" in second.finish().err
    assert project.notes() == [["worker1", False, False], ["worker2", True, True]]
    [sweep] = lab.rows("status")
    assert (sweep["finished"], sweep["planned"], sweep["status"]) == (1, 1, "queued")
    assert lab.rows("status", "--workers") == []


def test_a_detached_sweep_keeps_its_concurrency_and_can_be_cancelled_and_resumed(lab, project):
    worker = lab.worker()
    command = project.agent(WAITING_AGENT)
    text = f'tasks = ["{project.task()}"]\nlocal = true\nattempts = 3\nconcurrency = 1\n'
    project.write("wide.toml", f"{text}[[agents]]\ncommand = {command!r}\n")
    assert "1 at a time" in lab.cli("submitter", "sweep", "wide.toml", "--detach").err
    until(lambda: "best 3" in worker.err)
    assert "is left to the workers" in lab.cli("submitter", "resume").err
    lab.cli("submitter", "cancel")
    until(lambda: "cancelled" in worker.err)
    assert [row["cancelled"] for row in lab.rows("status")] == [3]
    assert len(project.notes()) == 1

    (project.root / "finish").touch()
    [row] = lab.cli("submitter", "resume", "wide", "--detach", "--format", "json").rows
    assert row["queued"] == 3
    until(lambda: has_logged(lab.first_judge, "sealed"))
    assert sorted(row["resumes"] for row in lab.sql("FROM episodes WHERE reward = 3")) == [0, 0, 1]
    assert "nothing is left" in lab.cli("submitter", "sweep", "wide.toml", "--detach").err


def test_an_outage_pauses_a_detached_sweep_and_its_retries_are_kept(lab, project):
    lab.worker("--slots", 1)
    command = project.agent("submit(2) if os.path.exists('mended') else os._exit(75)")
    text = f'tasks = ["{project.task()}"]\nlocal = true\nattempts = 2\n'
    retry = "[retry]\npause_after = 2\nwait = 30\n"
    project.write("flaky.toml", f"{text}[[agents]]\ncommand = {command!r}\n{retry}")
    lab.cli("submitter", "sweep", "flaky.toml", "--detach")
    until(lambda: has_logged(lab.first_judge, "paused"))
    assert [row["status"] for row in lab.rows("status")] == ["paused"]

    (project.root / "mended").touch()
    lab.cli("submitter", "resume", "--detach")
    until(lambda: has_logged(lab.first_judge, "sealed"))
    assert lab.sql("SELECT reward FROM episodes") == [{"reward": 2}] * 2


def test_scripts_travel_and_a_worker_that_lacks_a_secret_says_so(lab, project):
    task = project.task()
    project.write("laptop/solver/__init__.py", "")
    shutil.copy(kit.__file__, project.root / "laptop/solver")
    project.write("laptop/solver/__main__.py", "from solver.kit import *\nsubmit(os.environ['N'])")
    agent = f'[[agents]]\ncommand = "{PYTHON} -S -m solver"\nenv = {{ N = "${{TEAM_TOKEN}}" }}\n'
    project.write("laptop/s.toml", f'tasks = ["../{task}"]\nlocal = true\n{agent}')
    queued = lab.cli("submitter", "sweep", "laptop/s.toml", "--detach", TEAM_TOKEN="4")
    assert "solver/kit.py" in queued.err and "$TEAM_TOKEN" in queued.err
    shutil.rmtree(project.root / "laptop")

    lab.worker()
    until(lambda: "TEAM_TOKEN" in str(lab.rows("status", "--workers")))
    assert [row["planned"] for row in lab.rows("status")] == [1]
    lab.worker(TEAM_TOKEN="4")
    until(lambda: has_logged(lab.first_judge, "sealed"))
    assert lab.sql("SELECT reward FROM episodes") == [{"reward": 4}]


def test_workers_together_stop_at_a_sweep_s_cap(lab, project):
    def status():
        return lab.rows("status")[0]["status"]

    with provider() as model:
        project.env |= model.variables
        for _ in range(2):
            lab.worker("--slots", 1)
        run = (*caller(project, calls=3), *DOLLAR_A_CALL, "-n", 4, "--detach")
        lab.cli("submitter", *run, "--max-total-cost", 4)
        until(lambda: status() == "paused")
        assert len(model.calls) in (4, 5), "the other worker may have had a call in flight"
        lab.cli("submitter", "resume", "--detach", "--max-total-cost", 20)
        until(lambda: status() == "finished")
    assert len(model.calls) == 12

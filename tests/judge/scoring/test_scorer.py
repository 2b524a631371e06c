import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import find, until


def test_nan_infinity_and_booleans_are_never_scores(project):
    unfit = ["nan", "inf", "-inf", "return {'reward': True}", "return {'reward': '7'}", "return 7"]
    unfit.append("return {'error': 0.0, 'timeout': True}")
    with project.puppet(project.task()) as agent:
        for content in unfit:
            verdict = agent.submit(content)
            assert (verdict["score"], verdict["best"]) == (None, None), content
        assert agent.submit(0.5)["best"] == 0.5
        assert agent.submit("inf")["best"] == 0.5
    assert project.episode()["reward"] == 0.5
    errors = project.column("SELECT error FROM submissions")
    assert errors == ["bad_result"] * len(unfit) + [None, "bad_result"]


def test_a_scorer_that_raises_gives_no_zero_and_tells_the_agent_nothing(project):
    with project.puppet(project.task()) as agent:
        agent.submit(-5)
        verdict = agent.submit("raise")
        assert (verdict["score"], verdict["best"]) == (None, -5)
        assert "42" not in verdict["reason"] + agent.call("/submissions")[1][1]["reason"]
    assert project.episode()["reward"] == -5
    assert "the hidden answer is 42" in project.column("SELECT detail FROM submissions")[1]


def test_the_episode_goes_on_after_a_scorer_hangs_crashes_or_runs_out_of_memory(project):
    with project.puppet(project.task(scorer_timeout_sec=3, scorer_memory_mb=256)) as agent:
        for content in (f"hang {project.root}/hung", "exit", "hoard"):
            assert agent.submit(content)["score"] is None
            assert agent.submit(1)["score"] == 1
    errors = project.column("SELECT error FROM submissions WHERE score IS NULL")
    assert errors == ["timeout", "crash", "memory"]


def test_a_hanging_scorer_blocks_no_route_and_no_other_episode(project):
    hung = project.root / "hung"
    with project.puppet(project.task()) as agent, ThreadPoolExecutor() as pool:
        waiting = pool.submit(agent.submit, f"hang {hung}")
        until(hung.exists)
        assert agent.call("/status") == (200, {"used": 1, "remaining": None, "best": None})
        assert agent.call("/health") == (200, {"ok": True})
        [other] = project.rows("run", "numbers", *project.local("submit(3)", "other"))
        assert other["mean"] == 3
        assert not waiting.done()
        hung.unlink()
        assert waiting.result()["score"] == 1


def test_only_null_verdicts_give_no_reward(project):
    project.cli("run", project.task(), *project.local("submit('raise')"), code=1)
    episode = project.episode()
    assert (episode["reward"], episode["rewards"]) == (None, {})
    assert episode["failure_category"] == "verifier"


def test_a_scorer_stays_warm_apart_from_the_judge_and_keeps_its_extra_fields(project):
    project.env["PROVIDER_API_KEY"] = "not for scorers"
    with project.puppet(project.task()) as agent:
        first = agent.submit("surroundings")
        assert agent.submit("print")["score"] == 1
        agent.submit("surroundings")
        [judge] = find(project.root, "judge")
    assert set(first) == {"n", "score", "reason", "best", "remaining"}
    before, _, after = project.column("SELECT diagnostics FROM submissions")
    assert before["pid"] == after["pid"] != judge.pid
    assert not {"PROVIDER_API_KEY", "SCORELEDGER_LAB", "JUDGE_URL"} & before["env"].keys()


def test_a_scorer_has_no_network(project):
    trial = "import os; os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)"
    if subprocess.run([sys.executable, "-c", trial], capture_output=True).returncode:
        pytest.skip("this system gives no network namespace")
    project.cli("run", project.task(), *project.local("submit('surroundings')"))
    [diagnostics] = project.column("SELECT diagnostics FROM submissions")
    with_no_network = subprocess.run(
        [sys.executable, "-c", f"{trial}; import socket; print(len(socket.if_nameindex()))"],
        capture_output=True,
    )
    assert len(diagnostics["net"]) == int(with_no_network.stdout)


def test_the_final_scorer_runs_once_on_the_earliest_best_submission(project):
    final = f"""
        def grade(path):
            with open("{project.root}/finals.jsonl", "a") as runs:
                runs.write(f'"{{path.read_text()}}"\\n')
            return {{"reward": 0.25}}
    """
    agent = project.local("for text in ('1', '7 first', '7 second', '3'): submit(text)")
    for _ in range(2):
        project.cli("run", project.task(final=final), *agent)
    assert project.notes("finals") == ["7 first"]
    episode = project.episode()
    assert (episode["reward"], episode["best"]) == (0.25, 7)


def test_a_task_can_count_the_last_submission(project):
    project.cli("run", project.task(counts="last"), *project.local("submit(9); submit(2)"))
    assert project.episode()["reward"] == 2


def test_no_submission_earns_zero(project):
    project.cli("run", project.task(), "--local", "--command", "true")
    episode = project.episode()
    assert (episode["reward"], episode["failure_category"]) == (0, "no_submission")


def test_the_key_and_the_server_s_passwords_stay_with_their_owners(project):
    with project.puppet(project.task()) as agent:
        settings = project.lab / "run" / "server.conf"
        passwords = [
            line.split('"')[3] for line in settings.read_text().splitlines() if "password" in line
        ]
        secrets = [(project.lab / "judge.key").read_text().strip(), *passwords]
        assert len(secrets) == 4
        assert not [secret for secret in secrets if secret in str(agent.env)]
        for path in (settings, project.lab / "judge.key"):
            assert os.stat(path).st_mode & 0o777 == 0o600
        [server] = find(project.root, "server")
        assert {connection.laddr.ip for connection in server.net_connections()} == {"127.0.0.1"}


def test_a_scorer_that_imports_its_submission_never_gets_an_earlier_one(project):
    task = project.task(artifact="/app/solution.py")
    project.write(
        f"{task}/tests/score.py",
        """
        from importlib.machinery import SourceFileLoader

        def grade(path):
            names = {}
            exec(SourceFileLoader("solution", str(path)).get_code("solution"), names)
            return {"reward": names["VALUE"]}
        """,
    )
    # Cached bytecode is reused for a file of the same size that was changed in the same second.
    with project.puppet(task) as agent:
        values = [100, 1, 2, 3, 4]
        assert [agent.submit(f"VALUE = {value}")["score"] for value in values] == values

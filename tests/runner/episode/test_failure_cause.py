"""A live episode is retried exactly where `failures` would not blame its agent."""

import pytest

from scoreledger import Lab
from tests.support.sandboxes import Ground, needs_bubblewrap

RETRY = {"max_retries": 1, "wait": 0, "pause_after": 100}
ZERO = "echo 0 > /logs/verifier/reward.txt"
RAISER = """
    from harbor.agents.nop import NopAgent

    class Raiser(NopAgent):
        async def run(self, instruction, environment, context):
            kind, _, message = self.extra_env["RAISE"].partition(": ")
            raise type(kind, (Exception,), {})(message)
"""


def endings(ground, by="agent"):
    shown = ("failure_category", "reward", "tries")
    return {name: tuple(one[key] for key in shown) for name, one in ground.episodes(by).items()}


def test_a_local_agent_s_last_output_decides(project):
    fail = "import sys; print({!r}, file=sys.stderr, flush=True); ".format
    codes = {
        "bad gateway": fail("Error: 502 Bad Gateway") + "sys.exit(1)",
        "no credit": fail("APIStatusError: Error code: 402" + "\nclosing" * 12) + "sys.exit(1)",
        "bad key": fail("AuthenticationError: Error code: 401") + "sys.exit(1)",
        "stalled": fail("429 Too Many Requests\n" * 9) + "time.sleep(60)",
        "slow": fail("thinking") + "time.sleep(60)",
        "own bug": fail("Error code: 429, retried") + "{}['x']",
        "over quota": "import urllib.request; submit(0.5)\n"
        "urllib.request.urlopen(os.environ['JUDGE_URL'] + '/submit', b'1')",
    }
    ground = Ground(project, "local")
    agents = [
        ground.agent(code, f"agent{number}") | {"name": name}
        for number, (name, code) in enumerate(codes.items())
    ]
    task = ground.task(success_threshold=1, max_submissions=1)
    project.cli("sweep", ground.sweep([task], agents, budgets=["4s"], retry=RETRY), code=1)
    assert endings(ground) == {
        "bad gateway": ("provider", None, 2),
        "no credit": ("provider", None, 2),
        "bad key": ("configuration", None, 2),
        "stalled": ("provider", None, 2),
        "slow": ("timeout", 0, 1),
        "own bug": ("agent_crash", 0, 1),
        "over quota": ("agent_crash", 0.5, 1),
    }


@pytest.mark.thorough
@needs_bubblewrap
def test_a_harbor_agent_s_exception_decides_unless_the_user_overrides_it(project):
    project.write("raiser.py", RAISER)
    cases = {
        "BadGatewayError: 502": ("provider", None, 2),
        "DaytonaError: lost": ("environment", None, 2),
        "KeyError: x": ("agent_crash", 0, 1),
        "Flaky: x": ("environment", None, 2),
        "ApiRateLimitError: x": ("agent_crash", 0, 1),
        "ApiOverloadedError: x": ("provider", None, 1),
    }
    policy = {
        "Flaky": {"has_valid_reward": False},
        "ApiRateLimitError": {"has_valid_reward": True, "should_retry": False},
        "ApiOverloadedError": {"should_retry": False},
    }
    ground = Ground(project)
    agents = [
        {"name": case.replace(":", ""), "import_path": "raiser:Raiser", "env": {"RAISE": case}}
        for case in cases
    ]
    settings = {"retry": RETRY, "harbor": {"override_error_policy": policy}}
    project.cli("sweep", ground.sweep([ground.plain_task("t", ZERO)], agents, **settings), code=1)
    assert endings(ground) == {case.replace(":", ""): due for case, due in cases.items()}
    assert project.rows("status")[0]["status"] == "finished"
    project.cli("verify")


@needs_bubblewrap
def test_a_verifier_s_own_failure_is_retried_and_a_slow_solution_is_not(project):
    ground, soon = Ground(project), "[verifier]\ntimeout_sec = 3"
    named = """echo '{"correct": 1, "fast": 1}' > /logs/verifier/reward.json"""
    tasks = [
        ground.plain_task("refused", f"echo 'openai.RateLimitError: Error code: 429'; {ZERO}"),
        ground.plain_task("slow", "echo collected 2 items; sleep 60", soon),
        ground.plain_task("wrong", ZERO),
        ground.plain_task("named", named),
    ]
    retry = RETRY | {"causes": ["verifier"]}
    told = project.cli("sweep", ground.sweep(tasks, [{"name": "nop"}], retry=retry), code=1).err
    assert endings(ground, "task") == {
        "refused": ("verifier", None, 2),
        "slow": ("slow_solution", 0, 1),
        "wrong": ("wrong_answer", 0, 1),
        "named": (None, None, 1),
    }
    assert "named: correct 1, fast 1" in told
    frame = Lab(project.lab).df("episode", reward="fast")
    assert frame.reward.mean() == pytest.approx(1 / 3)


def test_status_and_the_table_agree_on_episodes_that_await_a_retry(project):
    flags = ("--command", "env no-such-program-here", "--attempts", 8, "--concurrent", 1)
    project.cli("run", project.task(), "--local", *flags, code=1)
    [status] = project.rows("status")
    counts = project.sql("SELECT status, count(*) AS n FROM episodes GROUP BY ALL ORDER BY ALL")
    assert [row["n"] for row in counts] == [status["finished"], status["planned"]] == [5, 3]
    assert (status["status"], status["to_retry"]) == ("paused", 5)

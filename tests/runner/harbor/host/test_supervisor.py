"""An agent's own code runs in its trial's process, and may do anything to it."""

import pytest

from tests.support.processes import leftovers, processes_of
from tests.support.sandboxes import Ground, needs_bubblewrap, until_best

pytestmark = needs_bubblewrap
_TRIAL = "scoreledger.runner.harbor.trial.main"


@pytest.mark.thorough
def test_an_unruly_agent_is_graded_on_what_it_had_done_when_its_budget_ran_out(project):
    ground = Ground(project)
    task = ground.plain_task("plain", "sleep 3; cat /app/answer > /logs/verifier/reward.txt")
    code = '(WORK / "answer").write_text("1")'
    agents = [
        ground.agent(code, name, "Unruly", MISCHIEF=name)
        for name in ("block", "swallow", "impatient", "exit", "spend")
    ]
    project.cli(
        "sweep", ground.sweep([task], agents, budgets=[{"time_h": "4s", "max_tokens": 500}])
    )
    assert {name: (e["cause"], e["reward"]) for name, e in ground.episodes().items()} == {
        "block": ("timeout", 1),
        "swallow": ("timeout", 1),
        "impatient": ("agent_crash", 1),
        "exit": ("agent_crash", 1),
        "spend": ("budget_exhausted", 1),
    }


def test_usage_that_a_killed_runner_never_heard_of_is_charged_on_resume(project):
    ground = Ground(project)
    agent = ground.flags(
        "submit(1); time.sleep(0 if RESUMED else 600)", kind="Unruly", MISCHIEF="late"
    )
    killed = project.start("run", ground.task(), *agent)
    until_best(killed, 1)
    killed.kill()
    assert leftovers(project.root) == []
    project.cli("resume")
    assert project.episode()["used_cost_usd"] == 2 * 0.25


def test_a_killed_trial_or_sandbox_resumes_by_itself_and_a_fork_goes_on_from_its_files(project):
    ground = Ground(project)
    agent = """
        with (WORK / "turns").open("a") as turns:
            turns.write("x")
        snapshot()
        time.sleep(600 * (submit((WORK / "turns").stat().st_size)["score"] < 3))
    """
    command = project.start("run", ground.task(), *ground.flags(agent))
    until_best(command, 1)
    trial_process(project).kill()
    until_best(command, 2)
    [sandbox] = trial_process(project).children()
    sandbox.kill()
    assert command.finish().err.count("was killed") == 2
    source = project.episode()
    assert (source["reward"], source["resumes"], source["tries"]) == (3, 2, 1)
    assert project.rows("fork", source["episode_id"])[0]["mean"] == 4


def trial_process(project):
    [trial] = [one for one in processes_of(project.root) if one.info["cmdline"][3:4] == [_TRIAL]]
    return trial

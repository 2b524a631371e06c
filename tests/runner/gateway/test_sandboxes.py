"""An installed agent reaches the gateway from each kind of sandbox, and nothing else."""

import pytest

from tests.support.callers import installed_caller
from tests.support.provider import KEY, provider
from tests.support.sandboxes import OFFLINE, Ground, skip_unless_available, until_best
from tests.support.stored import all_stored_text

_PASSES = "echo 1 > /logs/verifier/reward.txt"


@pytest.mark.thorough
def test_a_task_with_no_network_has_it_only_for_the_installer_and_only_once(project, ground):
    then = """
        [installer] = map(int, Path("/opt/agent/interfaces").read_text().split())
        assert installer > 1 and Path("/proc/net/dev").read_text().count(":") < installer
        snapshot()
        submit(ask() + RESUMED)
        time.sleep(0 if RESUMED else 600)
    """
    with provider() as model:
        project.env |= model.variables
        sweep = ground.sweep(
            [ground.task()], [installed_caller(project, then=then)], resume_by="snapshot"
        )
        until_best(killed := project.start("sweep", sweep), 200)
        killed.kill()
        project.cli("resume")
    episode = project.episode()
    assert (episode["reward"], episode["cause"]) == (201, "completed"), episode["detail"]
    assert (episode["model_calls"], episode["restored_in_part"]) == (3, False)
    assert KEY.encode() not in all_stored_text(project)


@pytest.mark.parametrize("kind", ["remote", "docker"])
def test_a_task_that_harbor_verifies_gets_the_relay_too(project, kind):
    skip_unless_available(kind)
    ground = Ground(project, kind)
    with provider() as model:
        project.env |= model.variables
        task = ground.plain_task("plain", _PASSES, OFFLINE)
        project.cli("sweep", ground.sweep([task], [installed_caller(project, calls=2)]))
    episode = project.episode()
    assert (episode["reward"], episode["cause"]) == (1, "completed"), episode["detail"]
    assert episode["used_n_total_tokens"] == model.tokens.input + model.tokens.output > 2000


@pytest.mark.thorough
def test_a_limit_holds_across_a_task_s_steps(project, ground):
    steps = ("one", "two", "three")
    task = ground.plain_task("steps", _PASSES, "".join(f'[[steps]]\nname = "{s}"\n' for s in steps))
    for step in steps:
        project.write(f"{task}/steps/{step}/instruction.md", "Ask.")
    agent = installed_caller(project, calls=0, then="ask(); ask(); ask()")
    with provider() as model:
        project.env |= model.variables
        project.cli("sweep", ground.sweep([task], [agent], budgets=[{"max_tokens": 4000}]))
    assert (project.episode()["cause"], len(model.calls)) == ("budget_exhausted", 4)

from pathlib import Path

import pytest

from scoreledger.runner.environments.bubblewrap import cgroups
from tests.support.processes import kill_everything, processes_of
from tests.support.sandboxes import Ground, needs_bubblewrap, until_best

pytestmark = needs_bubblewrap
needs_cgroups = pytest.mark.skipif(
    bool(cgroups.not_holdable()), reason="this user cannot make a cgroup"
)
_GREEDY = """
    import subprocess
    take = lambda mb: subprocess.run(["python3", "-c", f"b'x' * ({mb} << 20)"]).returncode
    RESUMED or (submit(1), time.sleep(600))
    submit(2 if (take(20), take(400)) == (0, -9) else 0)
"""


def limited_task(project, limits):
    task = Ground(project).task()
    with (project.root / task / "task.toml").open("a") as toml:
        toml.write(limits)
    return task


def held(project):
    resolved = project.episode()["setup"]["resolved"]
    return resolved["held_cpus"], resolved["held_memory_mb"]


@needs_cgroups
def test_a_task_s_limits_are_held_and_logged_and_no_cgroup_outlasts_a_kill(project):
    task = limited_task(project, "cpus = 1.5\nmemory_mb = 200")
    killed = project.start("run", task, *Ground(project).flags(_GREEDY))
    until_best(killed, 1)
    inside = [child for one in processes_of(project.root) for child in one.children(recursive=True)]
    [agent] = {one for one in inside if one.cmdline() == ["python3", "/opt/agent/agent.py"]}
    folders = [cgroups._folder_of(agent.pid, name) for name in ("cpu", "memory")]
    quotas = [
        file
        for top in (folders[0], folders[0].parent)
        for name in ("cpu.max", "cpu.cfs_quota_us")
        for file in top.glob(name)
    ]
    assert "150000" in [file.read_text().split()[0] for file in quotas]
    kill_everything(project.root)

    project.cli("resume")
    assert project.episode()["reward"] == 2
    assert held(project) == (1.5, 200)
    assert not any(map(Path.exists, folders))


@needs_cgroups
def test_a_limit_that_the_kernel_refuses_is_logged_as_not_held_unless_it_is_demanded(project):
    task, flags = limited_task(project, "cpus = 1e12\nmemory_mb = 200"), Ground(project).flags("")
    project.cli("run", task, *flags)
    assert held(project) == (None, 200)
    result = project.cli("run", task, *flags, "--env-arg=cpu_enforcement_policy=limit", code=None)
    assert "a CPU limit is required" in result.err

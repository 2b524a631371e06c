import shutil
import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scoreledger.errors import InputError
from scoreledger.judge.cluster.leases import PartitionTable
from scoreledger.ledger.secret_masking import Mask
from scoreledger.ledger.store.names import PARTITIONS
from scoreledger.runner.agents.description import describe_agent
from scoreledger.runner.agents.from_log import launcher_on_worker
from scoreledger.runner.tasks.task import load_task
from scoreledger.runner.workers.labels import gpu_tasks

STEPS = st.tuples(st.sampled_from("abcd"), st.sampled_from(["beat", "beat", "settle", "die"]))


@given(st.lists(STEPS, max_size=40))
def test_no_seat_is_ever_served_twice_and_in_the_end_all_are_shared_out(steps):
    table, serving = PartitionTable(), {}

    def take(judge, step):
        if step == "die":
            serving.pop(judge, None)
            table.evict(judge)
        elif step == "beat":
            table.beat(judge, serving.setdefault(judge, set()))
        elif judge in serving:
            serving[judge] = table.held_by(judge) & table.due_to(judge)
        seats = [seat for own in serving.values() for seat in own]
        assert len(seats) == len(set(seats))

    for judge, step in [*steps, ("a", "beat")]:
        take(judge, step)
    for step in ("settle", "beat", "beat", "settle"):
        for judge in list(serving):
            take(judge, step)
    sizes = [len(own) for own in serving.values()]
    assert sum(sizes) == len(PARTITIONS) and max(sizes) - min(sizes) <= 1


@pytest.mark.parametrize(
    "command", ["sh main.sh", "cd sub && sh ../main.sh", "sh {folder}/main.sh", "./main.sh"]
)
@pytest.mark.parametrize("is_edited", [False, True])
def test_a_worker_runs_the_logged_script_whatever_its_own_disk_holds(project, command, is_edited):
    folder = project.write("laptop/main.sh", "#!/bin/sh\necho logged").parent
    (folder / "sub").mkdir()
    record = describe_agent({"command": command.format(folder=folder)}, "agent", folder).record
    if is_edited:
        project.write("laptop/main.sh", "echo edited")
    else:
        shutil.rmtree(folder)
    launcher = launcher_on_worker(record, project.root / "scratch")
    ran = subprocess.run(launcher.command, shell=True, cwd=launcher.folder, capture_output=True)
    assert ran.stdout == b"logged\n"


def test_a_worker_refuses_an_agent_whose_data_file_differs(project):
    folder = project.write("weights.bin", "1").parent
    record = describe_agent({"command": "cat weights.bin"}, "agent", folder).record
    assert launcher_on_worker(record, folder / "scratch").folder == folder
    project.write("weights.bin", "2")
    with pytest.raises(InputError, match=r"weights\.bin, which does not travel"):
        launcher_on_worker(record, folder / "scratch")


async def test_a_task_that_asks_docker_for_a_gpu_needs_that_label(project):
    stored = {}

    def put(content):
        stored[ref := f"{len(stored):064}"] = content
        return ref

    async def get(ref):
        return stored[ref]

    def spec(name, toml, settings=None):
        project.write(f"{name}/instruction.md", "Train.")
        task = load_task(project.write(f"{name}/task.toml", toml).parent)
        tree = task.write_tree(task.setup_paths(), Mask({}), put)
        return SimpleNamespace(
            task_digest=name, isolation="docker", settings=settings, setup_tree=tree
        )

    specs = [
        spec("plain", ""),
        spec("asks", "[environment]\ngpus = 1"),
        spec("given", "", {"environment": {"override_gpus": 2}}),
        spec("denied", "[environment]\ngpus = 1", {"environment": {"override_gpus": 0}}),
    ]
    assert await gpu_tasks(SimpleNamespace(get=get), specs) == ("asks", "given")

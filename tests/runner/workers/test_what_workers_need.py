import shutil
import subprocess
from types import SimpleNamespace

import pytest

from scoreledger.errors import InputError
from scoreledger.ledger.secret_masking import Mask
from scoreledger.runner.agents.from_log import launcher_on_worker
from scoreledger.runner.agents.from_settings import describe_agent
from scoreledger.runner.tasks.task import load_task
from scoreledger.runner.workers.queue_sweep import gpu_task_digests
from tests.support.blobs import MemoryBlobs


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
    with pytest.raises(InputError, match=r"weights\.bin, which is not on the log"):
        launcher_on_worker(record, folder / "scratch")


async def test_a_task_that_asks_docker_for_a_gpu_needs_that_label(project):
    blobs = MemoryBlobs()

    def spec(name, toml, settings=None):
        project.write(f"{name}/instruction.md", "Train.")
        task = load_task(project.write(f"{name}/task.toml", toml).parent)
        tree = task.write_tree(task.setup_paths(), Mask({}), blobs.put)
        return SimpleNamespace(
            task_digest=name, isolation="docker", settings=settings, setup_tree=tree
        )

    specs = [
        spec("plain", ""),
        spec("asks", "[environment]\ngpus = 1"),
        spec("given", "", {"environment": {"override_gpus": 2}}),
        spec("denied", "[environment]\ngpus = 1", {"environment": {"override_gpus": 0}}),
    ]
    assert await gpu_task_digests(blobs, specs) == ("asks", "given")

"""How a trial prepares a Docker sandbox, as far as that needs no engine."""

import json
import signal
from types import SimpleNamespace

from harbor.models.task.config import EnvironmentConfig
from harbor.models.trial.paths import TrialPaths

from scoreledger.runner.environments.docker.environment import (
    EngineTransfer,
    ManagedDockerEnvironment,
)
from scoreledger.runner.environments.tunnel import SOCKET_FOLDER
from scoreledger.runner.harbor.protocol import INTERRUPT
from scoreledger.runner.harbor.trial.resume_state import TrialProgress
from scoreledger.runner.harbor.trial.sandbox import TrialSandbox


def test_a_judged_container_gets_its_socket_folder_and_can_start_from_a_saved_image(
    project, request
):
    handler = signal.getsignal(INTERRUPT)
    request.addfinalizer(lambda: signal.signal(INTERRUPT, handler))
    environment = ManagedDockerEnvironment(
        project.write("task/environment/Dockerfile", "FROM base").parent,
        environment_name="task",
        session_id="task__owner",
        trial_paths=TrialPaths(project.root / "trial"),
        task_env_config=EnvironmentConfig(),
    )
    folders = {"scratch": str(project.root), "work": str(project.root / "work")}
    judged = SimpleNamespace(rules=True)
    trial = SimpleNamespace(spec=judged, owner="owner", max_folder_bytes=1, **folders)
    progress = TrialProgress(has_files=True)  # of format 1, which on Docker had its list
    sandbox = TrialSandbox(environment, trial, progress, warn=None, calls_runner=True)
    assert isinstance(sandbox.transfer, EngineTransfer)
    assert environment.before_stop == sandbox.system.wait_until_saved
    assert (progress.systems, progress.lists_systems) == ([], True)

    environment.start_from_image("saved")
    environment.overlay.write(file := project.root / "overlay.json", {"main": {}})
    main = json.loads(file.read_text())["services"]["main"]
    [mount] = main["volumes"]
    assert (main["image"], mount["target"]) == ("saved", SOCKET_FOLDER)
    assert environment.overlay.socket_folder.stat().st_mode & 0o777 == 0o755

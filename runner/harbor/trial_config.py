"""Harbor's configuration for an order, and the files that it points to."""

import json
import shutil
from pathlib import Path
from typing import Any

from harbor.models.trial.config import TrialConfig

from scoreledger.ledger.trees.removal import remove_folder
from scoreledger.runner.harbor import task_copy
from scoreledger.runner.harbor.bookmark import Bookmark
from scoreledger.runner.harbor.containers import compose_overlay
from scoreledger.runner.harbor.messages import TRIALS, Order
from scoreledger.runner.harbor.settings import environment_class

DOCKER_SOCKET_FOLDER = "/run/scoreledger"


def socket_folder(order: Order) -> Path:
    return Path(order.scratch, "route")


def prepare(order: Order, bookmark: Bookmark) -> TrialConfig:
    spec, is_judged = order.spec, order.spec.evidence == "judged"
    task = Path(order.scratch, "task", task_copy.folder_name(spec.task))
    if not task.exists():
        task.parent.mkdir()
        shutil.move(order.task, task)
        task_copy.adapt(task, is_judged=is_judged)
    trials = Path(order.session, TRIALS)
    _take_over(trials, order.trial_name, bookmark)
    # Our clock ends the agent. The oracle would also hand the task's own limit to its command.
    agent = order.agent | {"override_timeout_sec": 2 * spec.limits.time_sec + 60}
    return TrialConfig.model_validate(
        order.settings
        | {
            "task": {"path": task},
            "trial_name": order.trial_name,
            "trials_dir": trials,
            "agent": agent | {"max_timeout_sec": None},
            "agent_timeout_multiplier": 1,
            "environment": _environment(order, task),
            "verifier": order.settings.get("verifier", {}) | {"disable": is_judged},
        }
    )


def _environment(order: Order, task: Path) -> dict[str, Any]:
    name = order.spec.isolation
    config: dict[str, Any] = order.settings.get("environment", {}) | environment_class(name)
    if name == "bubblewrap":
        config["kwargs"] = config.get("kwargs", {}) | {
            "scratch": order.scratch,
            "hide": [order.lab],
        }
    elif name == "docker":
        services = list((task_copy.read_compose(task, is_judged=False) or {}).get("services", ()))
        overlay = Path(order.scratch, "compose.json")
        overlay.write_text(json.dumps(compose_overlay(services, order.owner, order.spec.id)))
        config["extra_docker_compose"] = [*config.get("extra_docker_compose", ()), overlay]
        if order.spec.evidence == "judged":
            socket_folder(order).mkdir(mode=0o755, exist_ok=True)
            mount = {"type": "bind", "source": str(socket_folder(order)), "read_only": True}
            config["mounts"] = [*config.get("mounts", ()), mount | {"target": DOCKER_SOCKET_FOLDER}]
    return config


def _take_over(trials: Path, name: str, bookmark: Bookmark) -> None:
    """Of an earlier epoch's folder, keeps the agent's logs and the steps that were verified."""
    for earlier in list(trials.glob("*")):
        earlier.rename(trials / name)
    verified = [f"steps/{step}" for step, state in bookmark.steps.items() if state.result]
    for path in (*trials.glob(f"{name}/*"), *trials.glob(f"{name}/steps/*")):
        if path.relative_to(trials / name).as_posix() in ("agent", "steps", "trial.log", *verified):
            continue
        if path.is_dir():
            remove_folder(path)
        else:
            path.unlink()

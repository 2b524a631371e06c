"""Harbor's configuration for an order, and the files that it points to."""

import shutil
from pathlib import Path
from typing import Any

from harbor.models.trial.config import TrialConfig

from scoreledger.ledger.trees.removal import remove_folder
from scoreledger.runner.harbor import task_copy
from scoreledger.runner.harbor.bookmark import Bookmark
from scoreledger.runner.harbor.messages import TRIALS, Order
from scoreledger.runner.harbor.settings import environment_class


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
            "environment": _environment(order),
            "verifier": order.settings.get("verifier", {}) | {"disable": is_judged},
        }
    )


def _environment(order: Order) -> dict[str, Any]:
    name = order.spec.isolation
    config: dict[str, Any] = order.settings.get("environment", {}) | environment_class(name)
    if name == "bubblewrap":
        config["kwargs"] = config.get("kwargs", {}) | {
            "scratch": order.scratch,
            "hide": [order.lab],
        }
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

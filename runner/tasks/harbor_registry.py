"""Tasks by their id in Harbor's registry. Harbor downloads them, and keeps them in its cache."""

import os
import re
from pathlib import Path

from scoreledger.errors import InputError
from scoreledger.runner.concurrency import run_blocking

REGISTRY_VARIABLE = "SCORELEDGER_REGISTRY"
_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*(@[\w.:-]+)?|@[\w.:-]+)")


def is_registry_id(target: str) -> bool:
    return bool(_ID.fullmatch(target))


def download(target: str) -> list[Path]:
    try:
        return run_blocking(_download(target))
    except Exception as error:
        said = " ".join(str(error).split())[:300] or type(error).__name__
        raise InputError(
            f"no task {target!r} here, and Harbor's registry did not give it ({said}): "
            "check the id, or give a folder or a name from `scoreledger list`"
        ) from error


async def _download(target: str) -> list[Path]:
    from harbor.models.job.config import DatasetConfig
    from harbor.models.trial.config import TaskConfig
    from harbor.tasks.client import TaskClient

    async def fetch(tasks: list[TaskConfig]) -> list[Path]:
        done = await TaskClient().download_tasks([task.get_task_id() for task in tasks])
        return [result.path for result in done.results]

    name, _, version = target.partition("@")
    if registry := os.environ.get(REGISTRY_VARIABLE):
        place = {"registry_url" if "://" in registry else "registry_path": registry}
        if "/" in name:
            raise ValueError(f"${REGISTRY_VARIABLE} is set, and its ids are NAME@VERSION")
        dataset = DatasetConfig.model_validate({"name": name, "version": version} | place)
    elif "/" not in name:
        dataset = DatasetConfig(name=name, version=version)
    else:
        try:
            return await fetch([TaskConfig(name=name, ref=version or None)])
        except Exception:  # a task's id and a dataset's look alike
            dataset = DatasetConfig(name=name, ref=version or None)
    return await fetch(await dataset.get_task_configs())

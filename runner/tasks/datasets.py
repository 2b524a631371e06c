"""Has Harbor find, filter and download tasks, so that they are those which it would run."""

import os
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scoreledger.errors import InputError, did_you_mean
from scoreledger.runner.concurrency import run_blocking
from scoreledger.runner.tasks.benchmarks import without_credentials
from scoreledger.runner.tasks.task import Task

if TYPE_CHECKING:
    from harbor.models.job.config import DatasetConfig
    from harbor.models.trial.config import TaskConfig

_REGISTRY_VARIABLE = "SCORELEDGER_REGISTRY"


def dataset_folders(dataset: "DatasetConfig") -> list[Path]:
    if dataset.path and dataset.is_local():
        _check_folder(dataset.path)
        if os.path.isfile(dataset.path / "task.toml"):
            raise InputError(f"{dataset.path} is a task, not a folder of tasks: put it in `tasks`")
    return _from_harbor(_dataset_folders(dataset))


def task_folders(tasks: Sequence["TaskConfig"]) -> list[Path]:
    for task in tasks:
        if task.path and not task.is_git_task():
            _check_folder(task.path.expanduser())
            if not os.path.isfile(task.path.expanduser() / "task.toml"):
                raise InputError(f"{task.path} has no task.toml: is it one of the `datasets`?")
    return _from_harbor(_task_folders(tasks))


def registry_folders(target: str) -> list[Path]:
    """Downloads the tasks of NAME@VERSION or ORG/NAME[@REF]."""
    from harbor.models.job.config import DatasetConfig
    from harbor.models.trial.config import TaskConfig

    name, _, version = target.partition("@")
    if "/" not in name:
        return dataset_folders(DatasetConfig(name=name, version=version))
    with suppress(InputError):  # a task's id and a dataset's look alike
        return task_folders([TaskConfig(name=name, ref=version or None)])
    return dataset_folders(DatasetConfig(name=name, ref=version or None))


def filtered(
    tasks: list[Task],
    task_names: Sequence[str] = (),
    exclude_task_names: Sequence[str] = (),
    n_tasks: int | None = None,
) -> list[Task]:
    """Filters tasks that Harbor did not find itself, as it would filter a dataset."""

    def fits(task: Task, patterns: Sequence[str]) -> bool:
        return any(fnmatch(task.name, pattern) for pattern in patterns)

    kept = [task for task in tasks if fits(task, task_names or ["*"])]
    if not kept:
        fix = did_you_mean(task_names[0], [task.name for task in tasks], "give a name or a glob")
        raise InputError(f"none of these tasks is called {' or '.join(task_names)}: {fix}")
    if not (kept := [task for task in kept if not fits(task, exclude_task_names)][:n_tasks]):
        raise InputError("the filters leave no task")
    return kept


def _check_folder(path: Path) -> None:
    if not os.path.isdir(path):
        hint = "" if path.is_absolute() else "; as in Harbor, a path starts from the current folder"
        raise InputError(f"there is no folder {path}{hint}")


def _from_harbor(work: Coroutine[Any, Any, list[Path]]) -> list[Path]:
    try:
        return run_blocking(work)
    except Exception as error:  # of git, HTTP or a registry's own
        said = without_credentials(" ".join(str(error).split()))[:300]
        raise InputError(f"Harbor found no tasks: {said or type(error).__name__}") from error


async def _dataset_folders(dataset: "DatasetConfig") -> list[Path]:
    if dataset.is_package():
        _refuse_with_own_registry()
    elif dataset.is_registry() and not (dataset.registry_url or dataset.registry_path):
        own = os.environ.get(_REGISTRY_VARIABLE, "")
        place = {"registry_url": own} if "://" in own else {"registry_path": Path(own)}
        dataset = dataset.model_copy(update=place) if own else dataset
    return await _task_folders(await dataset.get_task_configs())


async def _task_folders(tasks: Sequence["TaskConfig"]) -> list[Path]:
    from harbor.job_plan import JobPlan

    if any(task.is_package_task() for task in tasks):
        _refuse_with_own_registry()
    downloads = await JobPlan.cache_tasks(list(tasks))
    return [downloads[task.get_task_id()].path for task in tasks]


def _refuse_with_own_registry() -> None:
    if os.environ.get(_REGISTRY_VARIABLE):
        raise InputError(f"${_REGISTRY_VARIABLE} is set, and its ids are NAME@VERSION")

"""Lists the tasks and benchmarks that can be run, and starts a new task."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from scoreledger.errors import InputError
from scoreledger.ledger.task_toml import TaskToml
from scoreledger.runner.tasks.benchmarks import CachedBenchmark
from scoreledger.runner.tasks.catalogue import BUILT_IN, Catalogue, matching
from scoreledger.runner.tasks.template import TEMPLATE, copy_task


class CatalogueEntry(NamedTuple):
    """A task or a benchmark. The fields from `tasks` to `commit` are only a benchmark's."""

    task: str
    judged: bool | None
    description: str | None
    kind: Literal["task", "benchmark"]
    tasks: int | None = None
    fetched: int | None = None
    licence: str | None = None
    needs: str | None = None
    commit: str | None = None
    folder: str | None = None


def list_tasks(pattern: str, tasks_dir: Path | None) -> list[CatalogueEntry]:
    """The tasks whose names match the glob, and then the benchmarks."""
    catalogue, pattern = Catalogue(tasks_dir), pattern.strip().strip("/")
    folders, benchmarks = catalogue.tasks(), catalogue.benchmarks
    entries = [
        *(_task(name, folders[name]) for name in matching(folders, pattern)),
        *(_benchmark(benchmarks[name]) for name in matching(benchmarks, pattern.partition("/")[0])),
    ]
    if not entries:
        raise InputError(f"no task or benchmark matches {pattern!r}: leave it out to see them all")
    return entries


def new_task(
    folder: Path, source: str | None, tasks_dir: Path | None, warn: Callable[[str], None]
) -> None:
    """Copies the task `source`, or else the template."""
    original, *others = Catalogue(tasks_dir).resolve(source) if source else [TEMPLATE]
    if others:
        raise InputError(f"{source} holds {len(others) + 1} tasks: name one to copy")
    copy_task(original, folder)
    if (BUILT_IN / folder.name / "task.toml").is_file():
        warn(f"here the name {folder.name} may now mean this task, and not the built-in")


def _task(name: str, folder: Path) -> CatalogueEntry:
    try:
        task = TaskToml.read(folder).settings()
    except InputError as error:
        return CatalogueEntry(name, None, f"broken: {error}", "task", folder=str(folder))
    return CatalogueEntry(
        name, task.rules is not None, task.description, "task", folder=str(folder)
    )


def _benchmark(cached: CachedBenchmark) -> CatalogueEntry:
    benchmark, fetched = cached.benchmark, len(cached.fetched())
    return CatalogueEntry(
        task=cached.name,
        judged=None,
        description=benchmark.description,
        kind="benchmark",
        tasks=len(cached.names) or benchmark.tasks,
        fetched=fetched,
        licence=benchmark.licence,
        needs=benchmark.needs,
        commit=cached.pin.commit,
        folder=str(cached.folder) if fetched else None,
    )

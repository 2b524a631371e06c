"""Turns what a user types into tasks: folders, names, benchmarks and ids in Harbor's registry.

A name is looked up in this order, ignoring letter case:

1. A task's folder, a folder of tasks, or a glob of folders.
2. A name from `list`, its first or last parts, or a glob, such as `'circle-*'`.
3. A benchmark, or a name or glob in it, such as `'cl-bench/poker-*'`.
4. An id in Harbor's registry: `NAME@VERSION` or `ORG/NAME[@REF]`. An id that starts with a
   benchmark's name needs its `@`. `SCORELEDGER_REGISTRY` names a registry file or URL of your own.

Several tasks come in order of name.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from scoreledger.errors import InputError, did_you_mean
from scoreledger.files import user_path
from scoreledger.runner.tasks.benchmarks import FILE_NAME, CachedBenchmark, read_benchmarks
from scoreledger.runner.tasks.datasets import registry_folders
from scoreledger.runner.tasks.task import Task, load_task

_REGISTRY_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*(@[\w.:-]+)?|@[\w.:-]+)")
BUILT_IN = Path(__file__).resolve().parents[2] / "tasks"
_MAX_DEPTH = 5


class Catalogue:
    """The tasks under `tasks_dir` (by default ./tasks), those built in, then the benchmarks'."""

    def __init__(self, tasks_dir: Path | None = None, base: Path = Path()) -> None:
        if tasks_dir is not None and not tasks_dir.is_dir():
            raise InputError(f"the tasks folder {tasks_dir} does not exist")
        self._roots = [tasks_dir or base / "tasks", BUILT_IN]
        self._base = base

    def tasks(self) -> dict[str, Path]:
        """The tasks that are on this machine."""
        found = self._own_tasks()
        for benchmark in self.benchmarks.values():
            for name, folder in benchmark.fetched().items():
                found.setdefault(f"{benchmark.name}/{name}", folder)
        return found

    @cached_property
    def benchmarks(self) -> dict[str, CachedBenchmark]:
        own, built_in = (read_benchmarks(root / FILE_NAME) for root in self._roots)
        mirror = os.environ.get("SCORELEDGER_MIRROR")
        return {
            name: CachedBenchmark(name, one, mirror if one == built_in.get(name) else None)
            for name, one in (built_in | own).items()
        }

    def resolve(self, target: str) -> list[Path]:
        """Finds a folder, a name from `list`, a glob of either, a benchmark, or a registry id."""
        if not (wanted := target.strip().strip("/").lower()):
            raise InputError("a task's name is empty: `scoreledger list` shows the tasks")
        path = self._base / user_path(target)
        if path.name == "task.toml":
            path = path.parent
        paths = [path] if os.path.exists(path) else map(Path, sorted(glob.glob(str(path))))
        if folders := [folder for match in paths for folder in _tasks_under(match)]:
            return folders
        own = self._own_tasks()
        if folders := _named(own, wanted):
            return folders
        first, _, rest = wanted.partition("/")
        if first in self.benchmarks and "@" not in rest:
            return self.fetch(wanted) if rest else self.benchmarks[first].whole()
        tasks = self.tasks()
        # A glob would mean other tasks as the cache grows.
        if not glob.has_magic(wanted) and (folders := _named(tasks, wanted)):
            return folders
        is_local = (self._base / first).exists() or matching(own, f"{first}/*")
        if _REGISTRY_ID.fullmatch(target) and not is_local:
            return _download_from_registry(target)
        raise self._not_found(target, path, [*tasks, *self.benchmarks])

    def fetch(self, target: str, limit: int | None = None, mirror: str | None = None) -> list[Path]:
        """Takes BENCHMARK or BENCHMARK/GLOB. A limit on a whole benchmark changes what its name
        means."""
        name, _, pattern = target.strip().strip("/").lower().partition("/")
        if name not in self.benchmarks:
            fix = did_you_mean(name, self.benchmarks, f"choose from {', '.join(self.benchmarks)}")
            raise InputError(f"no benchmark {name!r}: {fix}")
        benchmark = self.benchmarks[name]
        folders = benchmark.tasks(lambda names: matching(names, pattern or "*")[:limit], mirror)
        if not folders:
            fix = did_you_mean(pattern, benchmark.names, f"`scoreledger fetch {name}` gets all")
            raise InputError(f"{name} has no task {pattern!r}: {fix}")
        if not pattern:
            benchmark.set_limit(limit)
        return folders

    def _own_tasks(self) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for root in self._roots:
            for folder in _tasks_under(root):
                name = folder.relative_to(root).as_posix()
                found.setdefault(root.resolve().name if folder == root else name, folder)
        return found

    def _not_found(self, target: str, path: Path, names: list[str]) -> InputError:
        if os.path.isfile(path) and path.suffix.lower() in (".yaml", ".yml", ".json", ".toml"):
            return InputError(f"{target} is not a task: `scoreledger sweep` runs such a file")
        if os.path.exists(path):
            return InputError(f"{target} is not a task: there is no task.toml in or under it")
        candidates = {name.rpartition("/")[2]: name for name in names}
        for sibling in glob.glob("*/task.toml", root_dir=path.parent):
            name = os.path.dirname(sibling)
            candidates[name] = os.path.join(os.path.dirname(target.rstrip("/")), name)
        nearest = get_close_matches(path.name, candidates, n=1)
        if nearest:
            return InputError(f"no task {target!r}: did you mean {candidates[nearest[0]]!r}?")
        return InputError(f"no task {target!r}: give a folder, or a name from `scoreledger list`")


class TaskLoader:
    """Reads each task once, however often it is named."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._by_target: dict[str, list[Task]] = {}
        self._by_folder: dict[Path, Task] = {}

    def tasks(self, targets: Iterable[str]) -> list[Task]:
        tasks = []
        for target in targets:
            if target not in self._by_target:
                self._by_target[target] = list(map(self._load, self._catalogue.resolve(target)))
            tasks += self._by_target[target]
        return tasks

    def _load(self, folder: Path) -> Task:
        if (real := folder.resolve()) not in self._by_folder:
            self._by_folder[real] = load_task(folder)
        return self._by_folder[real]


def matching(names: Iterable[str], pattern: str, *, depth: int = 0) -> list[str]:
    """The names that match the glob or lie under it, without their first `depth` parts."""
    wanted = pattern.lower().split("/")

    def matches(name: str) -> bool:
        parts = name.lower().split("/")[depth : depth + len(wanted)]
        return parts == wanted or (
            len(parts) == len(wanted) and all(map(fnmatchcase, parts, wanted))
        )

    return list(filter(matches, names))


def _named(tasks: dict[str, Path], wanted: str) -> list[Path]:
    """A name may omit its leading folders, as long as it stays unambiguous."""
    if found := matching(tasks, wanted):
        return [tasks[name] for name in found]
    meanings: dict[str, list[Path]] = {}
    for depth in range(1, _MAX_DEPTH):
        for name in matching(tasks, wanted, depth=depth):
            left_out = "/".join(name.split("/")[:depth])
            meanings.setdefault(f"{left_out}/{wanted}", []).append(tasks[name])
    if len(meanings) > 1:
        raise InputError(f"{wanted!r} could be {' or '.join([*meanings][:4])}: give the full name")
    return next(iter(meanings.values()), [])


def _tasks_under(folder: Path, depth: int = 0) -> Iterator[Path]:
    if os.path.isfile(folder / "task.toml"):
        yield folder
    elif depth < _MAX_DEPTH and os.path.isdir(folder) and os.access(folder, os.R_OK):
        for child in sorted(folder.iterdir()):
            if not child.name.startswith(("_", ".")):
                yield from _tasks_under(child, depth + 1)


def _download_from_registry(target: str) -> list[Path]:
    """Harbor downloads them, and keeps them in its cache."""
    try:
        return registry_folders(target)
    except InputError as error:
        raise InputError(
            f"no task {target!r} here, and the registry did not return it ({error}): "
            "check the id, or give a folder or a name from `scoreledger list`"
        ) from error

"""Turns what a user types into task folders."""

import glob
import os
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from scoreledger.ledger.errors import InputError
from scoreledger.runner.harbor import registry

_BUILT_IN = Path(__file__).resolve().parents[2] / "tasks"
_MAX_DEPTH = 5


class Catalogue:
    """The tasks under `tasks_dir` (by default ./tasks), then those that ship with scoreledger."""

    def __init__(self, tasks_dir: Path | None = None, base: Path = Path()) -> None:
        if tasks_dir is not None and not tasks_dir.is_dir():
            raise InputError(f"the tasks folder {tasks_dir} does not exist")
        self._roots = [tasks_dir or base / "tasks", _BUILT_IN]
        self._base = base

    def tasks(self) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for root in self._roots:
            for folder in _tasks_under(root):
                name = (
                    root.resolve().name if folder == root else folder.relative_to(root).as_posix()
                )
                found.setdefault(name, folder)
        return found

    def resolve(self, target: str) -> list[Path]:
        """A task's folder, a folder of tasks, a glob, a catalogue name or prefix, a registry id."""
        if not target.strip():
            raise InputError("a task's name is empty: `scoreledger list` shows the tasks")
        path = self._base / os.path.expanduser(target)
        if path.name == "task.toml":
            path = path.parent
        paths = [path] if os.path.exists(path) else map(Path, sorted(glob.glob(str(path))))
        if folders := [folder for match in paths for folder in _tasks_under(match)]:
            return folders
        tasks, wanted = self.tasks(), target.strip().strip("/").lower()
        for name, folder in tasks.items():
            if name.lower() == wanted:
                return [folder]
        if folders := [f for name, f in tasks.items() if name.lower().startswith(wanted + "/")]:
            return folders
        endings = [name for name in tasks if name.lower().endswith("/" + wanted)]
        if len(endings) > 1:
            raise InputError(f"{target!r} could be {' or '.join(endings[:4])}: give the full name")
        if endings:
            return [tasks[endings[0]]]
        first = target.partition("/")[0]
        is_near = (self._base / first).exists() or any(n.startswith(f"{first}/") for n in tasks)
        if registry.is_registry_id(target) and not is_near:
            return registry.download(target)
        raise self._not_found(target, path, list(tasks))

    def _not_found(self, target: str, path: Path, names: list[str]) -> InputError:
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


def _tasks_under(folder: Path, depth: int = 0) -> Iterator[Path]:
    if os.path.isfile(folder / "task.toml"):
        yield folder
    elif depth < _MAX_DEPTH and os.path.isdir(folder) and os.access(folder, os.R_OK):
        for child in sorted(folder.iterdir()):
            if not child.name.startswith(("_", ".")):
                yield from _tasks_under(child, depth + 1)

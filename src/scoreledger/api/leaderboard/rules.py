"""Writes a leaderboard's rules from its tasks, and finds the files that rules name."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from scoreledger.api.receipts import Registration, TrustedParties, read_registration
from scoreledger.errors import InputError, ScoreledgerError
from scoreledger.files import replace_file, user_path
from scoreledger.projections.leaderboard.rules_file import (
    BoardRules,
    PinnedTask,
    read_rules,
    rules_text,
)
from scoreledger.runner.planning.plan import check_name
from scoreledger.runner.tasks.catalogue import Catalogue, TaskLoader
from scoreledger.runner.tasks.task import Task


class Filed(NamedTuple):
    """A registration that the board has been sent."""

    name: str  # its path in their folder
    path: Path
    registration: Registration

    @property
    def entrant(self) -> str:
        """The folder that it lies in, if each entrant has one."""
        return self.name.rpartition("/")[0]

    @property
    def sweep(self) -> tuple[str, str]:
        return self.registration.key, self.registration.sweep_id


@dataclass(frozen=True)
class Board:
    """Its rules, with the files that they name, whose paths start from the rules' folder."""

    path: Path
    rules: BoardRules
    trusted: TrustedParties
    registrations: list[Filed] = field(default_factory=list)

    @classmethod
    def read(cls, given: str | os.PathLike[str]) -> "Board":
        """Enough to check a plan, whose author may have only the rules."""
        return cls(path := user_path(given), read_rules(path), TrustedParties())

    def with_its_files(self, warn: Callable[[str], None]) -> "Board":
        """Enough to check a submission."""
        named = self.rules.registration
        keys = [str(self.file(key)) if "+" not in key else key for key in named.witness_keys]
        trusted = TrustedParties.load(list(map(self.file, named.timestamp_roots)), keys)
        filed = _read_registrations(self.file(named.folder), trusted, warn) if named.folder else []
        return replace(self, trusted=trusted, registrations=filed)

    def file(self, name: str) -> Path:
        return self.path.parent / user_path(name)

    @cached_property
    def own_tasks(self) -> dict[str, Task]:
        """The leaderboard's own copies of tasks that are present, by their pinned digests."""
        loader, found = TaskLoader(Catalogue(base=self.path.parent)), list[Task]()
        for target in self.rules.tasks_from:
            with suppress(InputError):
                found += loader.tasks([target])
        return {task.open_digest: task for task in found}


def _read_registrations(
    folder: Path, trusted: TrustedParties, warn: Callable[[str], None]
) -> list[Filed]:
    """The folder may be missing, since git keeps no empty one."""
    filed: dict[tuple[str, str], Filed] = {}
    for path in sorted(folder.rglob("*.zip", case_sensitive=False)):
        try:
            if path.is_symlink():
                raise InputError("it is a link")
            if (registration := read_registration(path, trusted)).registered_at is None:
                raise InputError("no party that the rules trust has signed it")
        except ScoreledgerError as error:
            warn(f"the registration {path} is left out: {error}")
        else:
            one = Filed(path.relative_to(folder).as_posix(), path, registration)
            filed.setdefault(one.sweep, one)
    return list(filed.values())


def write_rules(
    targets: Sequence[str],
    output: Path,
    *,
    attempts: int | None = None,
    preset: str = "default",
    name: str | None = None,
    tasks_dir: Path | None = None,
) -> BoardRules:
    if os.path.lexists(output):
        raise InputError(f"{output} exists, and may hold rules that you wrote: name another file")
    if not output.parent.is_dir():
        raise InputError(f"cannot write {output}: there is no folder {output.parent}")
    if name is None:
        name = user_path(targets[0]).resolve().name if len(targets) == 1 else "Leaderboard"
    check_name(name, "a leaderboard's name")
    rules_text(preset, name, attempts, [], [])  # a misspelt preset should cost no download
    tasks = list(dict.fromkeys(TaskLoader(Catalogue(tasks_dir)).tasks(targets)))
    for what, key in (("name", "name"), ("files", "open_digest")):
        counts = Counter(getattr(task, key) for task in tasks)
        if alike := [str(task.folder) for task in tasks if counts[getattr(task, key)] > 1]:
            raise InputError(f"{alike[0]} has the {what} of another task: rename or leave out one")
    sources = [_from_folder(target, output.parent) for target in targets]
    has_hidden = any(task.needs_salt for task in tasks)
    text = rules_text(preset, name, attempts, list(map(_pinned, tasks)), sources * has_hidden)
    replace_file(output, text.encode(), mode=0o666)
    return read_rules(output)


def _from_folder(target: str, folder: Path) -> str:
    path = user_path(target)
    return os.path.relpath(path.resolve(), folder.resolve()) if path.exists() else target


def _pinned(task: Task) -> PinnedTask:
    return PinnedTask(
        name=task.name,
        digest=task.open_digest,
        time_sec=sum(task.step_times),
        steps=len(task.step_times),
        submissions=task.rules.max_submissions if task.rules else None,
        has_scorer=task.rules is not None,
        lowest_reward=task.rules.no_submission_reward if task.rules else None,
        has_hidden_files=task.needs_salt,
        harbor_digests=() if task.needs_salt else _harbor_digests(task.folder),
    )


def _harbor_digests(folder: Path) -> tuple[str, ...]:
    """A trial's lock has the first, and its result the second. None where Harbor cannot load it."""
    from harbor.models.task.task import Task as HarborTask
    from harbor.publisher.packager import Packager

    with suppress(OSError, ValueError), warnings.catch_warnings(action="ignore"):
        checksum = HarborTask(folder, disable_verification=True).checksum
        return Packager.compute_content_hash(folder)[0], checksum
    return ()

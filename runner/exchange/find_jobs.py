"""Finds the Harbor jobs and tide stores at a path."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from scoreledger.runner.traces.files import TrialFiles

MAX_DEPTH = 6
TIDE_STORE = "results.sqlite"

_SQLITE_HEADER = b"SQLite format 3\0"
_OWN_FILES = ("result.json", "config.json")
_TRIAL_KEYS = {"trial_name", "task_name", "task", "verifier_result"}
_JOB_KEYS = {"job_name", "n_total_trials", "datasets", "n_concurrent_trials"}
_TRIAL_NAME = re.compile(r".+__[A-Za-z0-9]{7}")
_NEVER_RESULTS = (".git", ".venv", "node_modules", "__MACOSX", "__pycache__")


@dataclass
class Found:
    jobs: dict[Path, list[Path]] = field(default_factory=dict)  # each with its trials' folders
    stores: list[Path] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.jobs) + len(self.stores)


def is_ours(path: Path) -> bool:
    """Whether it is a lab or a bundle. Any file that is no job's or store's counts as a bundle."""
    if not os.path.isdir(path):
        return not (path.name in _OWN_FILES or _is_sqlite(path))
    marks = ("judge.pub", "judge.key", "events.jsonl")
    is_lab = os.path.isfile(path / "checkpoint") and os.path.isdir(path / "store")
    return is_lab or (any(os.path.isfile(path / name) for name in marks) and not _kind(path))


def discover(path: Path) -> Found:
    found, path = Found(), path.resolve()
    if _is_sqlite(path):
        found.stores.append(path)
        return found
    folder = path if path.is_dir() else path.parent
    if (kind := _kind(folder)) == "trial":
        found.jobs[folder.parent] = [folder]
    else:
        _search(folder, found, MAX_DEPTH, is_job=kind == "job")
    return found


def _search(folder: Path, found: Found, depth: int, *, is_job: bool) -> None:
    if TrialFiles(folder).has(TIDE_STORE):
        found.stores.append(folder / TIDE_STORE)
        return  # the Harbor trials beside it are the store's own episodes
    trials, doubtful = [], []
    for child in _subfolders(folder, found):
        if (kind := _kind(child)) == "trial":
            trials.append(child)
            continue
        before = len(found)
        if depth and not is_ours(child):
            _search(child, found, depth - 1, is_job=kind == "job")
        if len(found) == before:
            doubtful.append(child)
    if trials or is_job:
        # Among trials, one that was cut off before it wrote anything is known by its name.
        trials += [one for one in doubtful if "__" in one.name or _has_own_files(one)]
        found.jobs[folder] = sorted(trials)


def _subfolders(folder: Path, found: Found) -> list[Path]:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        found.passed_over.append(f"{folder} cannot be read: {error.strerror}")
        return []
    folders = [one for one in entries if os.path.isdir(one) and one.name not in _NEVER_RESULTS]
    links = [one for one in folders if one.is_symlink()]
    found.passed_over += [f"{one} is a link: name it to import it" for one in links if _kind(one)]
    return [one for one in folders if one not in links]


def _kind(folder: Path) -> str | None:
    files = TrialFiles(folder)
    for name in reversed(_OWN_FILES):  # the smaller first
        keys = files.object_or_empty(name).keys()
        if keys & _JOB_KEYS:
            return "job"
        if "trial_name" in keys or (
            keys & _TRIAL_KEYS and keys & {"agent", "agent_info", "config"}
        ):
            return "trial"
    has_logs = all(os.path.isdir(folder / name) for name in ("agent", "verifier"))
    is_named = _TRIAL_NAME.fullmatch(folder.name) and (has_logs or _has_own_files(folder))
    return "trial" if is_named or (has_logs and _has_own_files(folder)) else None


def _has_own_files(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in (*_OWN_FILES, "trial.log"))


def _is_sqlite(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    return path.name == TIDE_STORE and os.path.isfile(path)

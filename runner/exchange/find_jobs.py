"""Finds the Harbor jobs, Inspect logs, Terminal-Bench runs and tide stores at a path.

The path can be a job, one trial, a run's `results.json`, a folder of several, or a zip, tar or
tar.gz of those. An archive needs room in `$TMPDIR`, and may not hold links. Each job becomes a
sweep. You can exclude, dispute, redact and export imported episodes, but not resume, fork or
regrade them.
"""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from scoreledger.ledger.bundle import contents
from scoreledger.runner.exchange.archives import first_bytes, is_tar, zip_members
from scoreledger.runner.exchange.inspect_reader import HEADERS, is_log
from scoreledger.runner.exchange.terminal_bench_import import RUN_FILES, is_results_file, is_run
from scoreledger.runner.traces.files import TrialFiles

MAX_DEPTH = 6
TIDE_STORE = "results.sqlite"

_SQLITE_HEADER = b"SQLite format 3\0"
_OWN_FILES = ("result.json", "config.json")
_BUNDLE_FILES = {contents.CONTENTS, contents.EVENTS}
_TRIAL_KEYS = {"trial_name", "task_name", "task", "verifier_result"}
_JOB_KEYS = {"job_name", "n_total_trials", "datasets", "n_concurrent_trials"}
_TRIAL_NAME = re.compile(r".+__[A-Za-z0-9]{7}")
_NEVER_RESULTS = (".git", ".venv", "node_modules", "__MACOSX", "__pycache__")


@dataclass
class Found:
    jobs: dict[Path, list[Path]] = field(default_factory=dict)  # each with its trials' folders
    stores: list[Path] = field(default_factory=list)
    logs: list[Path] = field(default_factory=list)
    runs: list[Path] = field(default_factory=list)  # folders, or files of results
    passed_over: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.jobs) + len(self.stores) + len(self.logs) + len(self.runs)


def is_ours(path: Path) -> bool:
    """Whether it is a lab or a bundle. Any file that is no other tool's counts as a bundle."""
    if not os.path.isdir(path):
        is_foreign = path.name in (*_OWN_FILES, *RUN_FILES) or _is_sqlite(path) or is_log(path)
        return not (is_foreign or is_results_file(path) or is_tar(path) or _foreign_zip(path))
    marks = ("judge.pub", "judge.key", "events.jsonl")
    is_lab = os.path.isfile(path / "checkpoint") and os.path.isdir(path / "store")
    return is_lab or (any(os.path.isfile(path / name) for name in marks) and not _kind(path))


def is_archive(path: Path) -> bool:
    """Whether it is to be unpacked. A bundle and an .eval file are zip files too, and are not."""
    return not is_log(path) and (is_tar(path) or _foreign_zip(path) == "archive")


def discover(path: Path) -> Found:
    found, is_named_log, path = Found(), is_log(path), path.resolve()
    folder = path if path.is_dir() else path.parent
    if _is_sqlite(path):
        found.stores.append(path)
    elif path != folder and (is_named_log or _foreign_zip(path) == "log"):
        found.logs.append(path)
    elif path.name not in RUN_FILES and is_results_file(path):
        found.runs.append(path)
    elif (kind := _kind(folder)) == "trial":
        found.jobs[folder.parent] = [folder]
    else:
        _search(folder, found, MAX_DEPTH, is_job=kind == "job")
    return found


def _search(folder: Path, found: Found, depth: int, *, is_job: bool) -> None:
    if TrialFiles(folder).has(TIDE_STORE):
        found.stores.append(folder / TIDE_STORE)
        return  # the Harbor trials beside it are the store's own episodes
    subfolders, files = _entries(folder, found)
    if not is_job and is_run(folder):
        # No deeper, since an agent could write anything into its trial's folder.
        found.runs += [folder, *filter(is_run, subfolders)]
        return
    found.logs += filter(is_log, files)
    found.runs += filter(is_results_file, files)
    trials, doubtful = [], []
    for child in subfolders:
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


def _entries(folder: Path, found: Found) -> tuple[list[Path], list[Path]]:
    """Lists its folders and its files, without links."""
    try:
        entries = sorted(one for one in folder.iterdir() if one.name not in _NEVER_RESULTS)
    except OSError as error:
        found.passed_over.append(f"{folder} cannot be read: {error.strerror}")
        return [], []
    links = {one for one in entries if os.path.islink(one)}
    found.passed_over += [
        f"{one} is a link: name it to import it"
        for one in sorted(links)
        if is_log(one) or (os.path.isdir(one) and (_kind(one) or is_run(one)))
    ]
    own = [one for one in entries if one not in links and not one.name.startswith("._")]
    return list(filter(os.path.isdir, own)), list(filter(os.path.isfile, own))


def _foreign_zip(path: Path) -> Literal["archive", "log"] | None:
    names = {one.filename for one in zip_members(path) or ()}
    if not names or names & _BUNDLE_FILES:
        return None
    return "log" if HEADERS[1] in names else "archive"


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
    start = first_bytes(path)
    return start.startswith(_SQLITE_HEADER) or (path.name == TIDE_STORE and os.path.isfile(path))

"""A task's checks: those that its tests/checks.toml declares, and the result of each."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from scoreledger.files import SettingsFile
from scoreledger.runner.tasks.task import Task

CHECKS_FILE = "tests/checks.toml"
REFERENCE = "reference"
NOTHING = "doing nothing"
HIDDEN = "hidden data"
REPEATABLE = "repeatable"
_MAX_DETAIL_CHARS = 400

type _Result = Literal["pass", "fail", "skip"]
type _Number = Annotated[float, Meta(ge=-1e300, le=1e300)]


class _CheatTable(msgspec.Struct, forbid_unknown_fields=True):
    text: str | None = None
    file: str | None = None
    script: str | None = None
    reason: str = ""
    at_most: _Number = 0.0


class _FileTable(msgspec.Struct, forbid_unknown_fields=True):
    """The top level of tests/checks.toml.

    - `reference`: the reward of `solution/solve.sh`, from `final.py` if there is one.
    - `tolerance` (the task's `audit_tolerance`): how far that reward may be off.
    - `public`: paths or patterns in `tests/` and `solution/` that the agent may see.

    Each table under `cheats` has one of `text`, `file` (a path from `tests/`) and `script` (bash,
    run in place of the agent). `at_most` (0) is the highest reward that it may get. `reason` gives
    words that the scorer's reason must contain.
    """

    reference: _Number | None = None
    tolerance: Annotated[float, Meta(ge=0, le=1e300)] | None = None
    public: tuple[str, ...] = ()
    cheats: dict[str, dict[str, Any]] = {}


class Cheat(NamedTuple):
    name: str
    content: bytes
    is_script: bool  # a script runs in place of the agent, and anything else is submitted
    reason: str
    at_most: float

    @property
    def check(self) -> str:
        return f"cheat {self.name}"


class ChecksFile(NamedTuple):
    reference: float | None
    tolerance: float
    public: tuple[str, ...] = ()
    cheats: tuple[Cheat, ...] = ()


def read_checks_file(task: Task) -> ChecksFile:
    tolerance = task.rules.audit_tolerance if task.rules else 0.0
    if CHECKS_FILE not in task.hashes:
        return ChecksFile(None, tolerance)
    file = SettingsFile.read(task.folder / CHECKS_FILE)
    given = file.convert(file.data, _FileTable)
    return ChecksFile(
        given.reference,
        tolerance if given.tolerance is None else given.tolerance,
        tuple(map(_posix, given.public)),
        tuple(_cheat(task, file, name, table) for name, table in given.cheats.items()),
    )


def _cheat(task: Task, file: SettingsFile, name: str, table: dict[str, Any]) -> Cheat:
    given = file.convert(table, _CheatTable, at := f"cheats.{name}")
    if [given.text, given.file, given.script].count(None) != 2:
        raise file.error(at, "give one of text, file and script")
    if given.script is None and task.rules is None:
        raise file.error(at, "the task has no scorer to submit to, so give a script")
    content = (given.text or given.script or "").encode()
    if given.file is not None:
        if (path := _posix(f"tests/{given.file}")) not in task.hashes:
            raise file.error(f"{at}.file", f"there is no {path}: give its path from tests/")
        content = Path(task.folder, path).read_bytes()
    return Cheat(name, content, given.script is not None, given.reason, given.at_most)


def _posix(path: str) -> str:
    return posixpath.normpath(path.strip().replace("\\", "/"))


class Finding(NamedTuple):
    task: str
    check: str
    result: _Result
    detail: str
    question: str | None  # the check in plain words, for an ordinary Harbor task


@dataclass
class Findings:
    task: str
    rows: list[Finding] = field(default_factory=list)
    questions: Mapping[str, str] = field(default_factory=dict)  # by check

    def note(self, check: str, problem: str | None, otherwise: str = "") -> None:
        """The check fails if there is a `problem`, and else passes with the detail `otherwise`."""
        self._add(check, "fail" if problem else "pass", problem or otherwise)

    def skip(self, check: str, why: str) -> None:
        self._add(check, "skip", why)

    def _add(self, check: str, result: _Result, detail: str) -> None:
        if len(detail := " ".join(detail.split())) > _MAX_DETAIL_CHARS:
            half = _MAX_DETAIL_CHARS // 2  # an error's last line says most
            detail = f"{detail[:half]} ... {detail[-half:]}"
        self.rows.append(Finding(self.task, check, result, detail, self.questions.get(check)))


def exactly(score: float | None) -> str:
    """With every digit, to be copied into a checks.toml."""
    return "no score" if score is None else repr(score).removesuffix(".0")

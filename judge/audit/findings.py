"""What an audit says of one score, and when a difference counts against the judge."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from scoreledger.judge.logged_submissions import LoggedScore
from scoreledger.judge.scoring.scorer import Judgement
from scoreledger.ledger import events as ev
from scoreledger.ledger.episode_spec import Rules
from scoreledger.ledger.fold.tries import Try

type Result = Literal[
    "matches",
    "mismatch",
    "not recomputed",
    "reported",
    "imported",
    "simulated",
    "reproduced",  # this and the rest only by a replay
    "diverged",
    "flaky",
]
PROVING: tuple[Result, ...] = ("matches", "reproduced")
# In the notes of replays with the auditor's own tasks.
OTHER_TASK = "the publisher's task differs from yours"
ON_LOGGED_TASK = "on the publisher's task, since a regrade has replaced this reward"

# These say something of the machine, and not only of the submission.
_LIMITS = {"timeout": "ran out of time", "memory": "ran out of memory", "crash": "crashed"}
_LACKS = re.compile(r"(ModuleNotFoundError|ImportError|FileNotFoundError|PermissionError): .*")


class Comparison(NamedTuple):
    result: Result
    recomputed: float | None = None
    note: str = ""
    runtime: str | None = None  # where the audit had to provide the logged one


class Finding(NamedTuple):
    """The result for a submission's score or, where `is_grade`, of the reward."""

    is_grade: bool
    n: int | None
    t: float | None
    logged: float | None
    comparison: Comparison
    is_anchored: bool


@dataclass
class Grading:
    """One pass of the judge over a try: the first, or a regrade."""

    of: Try
    task: ev.TaskVersion
    regrade: int  # from 1; 0 for the first
    open_digest: str | None = None  # of a task with hidden files
    scorers: dict[str, str] = field(default_factory=dict)  # the hash of each script, by its path
    changed: list[str] = field(default_factory=list)  # the files that a regrade changed
    findings: list[Finding] = field(default_factory=list)
    grade: ev.Grade | None = None  # None where it was not finished

    @property
    def reward(self) -> Comparison | None:
        """What was found of it."""
        last = self.findings[-1] if self.findings else None
        return last.comparison if last and last.is_grade else None

    @reward.setter
    def reward(self, found: Comparison) -> None:
        self.findings[-1] = self.findings[-1]._replace(comparison=found)


class Rewards(NamedTuple):
    """A grade's reward and its named rewards. The tables read those too, so each is a score."""

    reward: float | None
    named: Mapping[str, float]
    tolerance: float

    @classmethod
    def of(cls, ended: Try, grade: ev.Grade, rules: Rules | None) -> "Rewards":
        assert ended.ending is not None
        named = grade.rewards if isinstance(grade, ev.RegradeGraded) else ended.ending.rewards
        return cls(grade.reward, named, rules.audit_tolerance if rules else 0.0)

    def differing(self, reward: float | None, named: Mapping[str, float]) -> list[str]:
        """The names of those that another grading gives otherwise."""
        pairs = [(name, self.named.get(name), named.get(name)) for name in {*self.named, *named}]
        pairs.append(("reward", self.reward, reward))
        return sorted({name for name, old, new in pairs if not agrees(old, new, self.tolerance)})


def unscored(why: str) -> Finding:
    """A finding for a reward that is missing. Leaving out a bad one must prove nothing."""
    return Finding(True, None, None, None, Comparison("not recomputed", note=why), False)


def compare(
    logged: LoggedScore, found: Judgement, tolerance: float, excuse: str | None
) -> Comparison:
    """`excuse` says how this run was not the judge's, so that a difference proves nothing.

    Nor does a failure then confirm a logged one: the judge may have had a score, and hidden it.
    """
    note = found.notes.complaint
    if not excuse and found.notes.detail and _LACKS.fullmatch(note):
        excuse = f"the scorer lacks something here ({note})"
    if logged.score is None and found.score is None:
        if not excuse and logged.error == found.error:
            return Comparison("matches")
        excuse = excuse or f"the scorer failed by {found.error} here, and by {logged.error} there"
    elif agrees(logged.score, found.score, tolerance):
        if logged.valid == found.valid:
            return Comparison("matches", found.score)
        note = f"it is {'valid' if found.valid else 'invalid'}, and was logged as the opposite"
        excuse = excuse or (note if tolerance else None)  # it may lie on a boundary
    elif found.error in _LIMITS:
        excuse = f"the scorer {_LIMITS[found.error]} here"
    elif logged.error in _LIMITS:
        excuse = f"the judge's scorer {_LIMITS[logged.error]}"
    if excuse:
        return Comparison("not recomputed", found.score, excuse)
    return Comparison("mismatch", found.score, note)


def agrees(logged: float | None, found: float | None, tolerance: float) -> bool:
    if logged is None or found is None:
        return logged is found
    return abs(logged - found) <= tolerance


def runtime_difference(logged: str, here: str) -> str | None:
    """Python's patch releases count as one."""
    wanted, provided = (
        set(re.sub(r"(python==\d+\.\d+)\S*", r"\1", text).split()) for text in (logged, here)
    )
    return None if wanted <= provided else f"the judge had {logged}, and this machine has {here}"

"""Whether results pass a gate in CI: `compare --fail-if-worse` and `report --fail-under`.

Both gates use a task's `rescaled_reward` if it has one, and ignore excluded episodes. Do not gate
on a reward such as a time, where a failure's 0 would be the best. `benchmarks/gate.py` measures how
often they err.

For `--fail-if-worse`, the first line that fits decides:

1. Fail if B is shown to be worse, by more than the margin.
2. Undecided if more than a tenth of a side's episodes have no score, or B lacks more than a tenth
   of A's tasks. Tasks that only B ran are ignored.
3. With a margin, pass if a larger drop is ruled out on every scale. With n pass/fail tasks, from
   six up, this allows for the share of about 3/n that so few tasks could miss.
4. With no margin, pass if B is shown to be better.
5. With no margin and six or more paired tasks, pass if on every scale no task dropped, or a large
   drop is ruled out. That is a fifth of A's best task's score, or half of A's mean if that is less.
6. Otherwise it is undecided.

`--fail-under` compares each headline's mean with your number, for each scale and kind of evidence.
It uses no interval, and the worst verdict decides. It is undecided if there is no headline, or if
the episodes with no score could reverse the verdict. It supposes that those could score from 0 to
1, or as low or high as any other did.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from scoreledger import text
from scoreledger.projections.difference import (
    FEWEST_TASKS,
    Finding,
    Pair,
    estimate,
    is_pass_or_fail,
)

type Outcome = Literal["passed", "failed", "undecided"]

_MOST_MISSING = 0.1  # a share: real runs lose a few episodes to their infrastructure


class Verdict(NamedTuple):
    outcome: Outcome
    reason: str  # one sentence


@dataclass(frozen=True)
class Gate:
    """True only if it passed. It has a verdict for a comparison, or one for each headline."""

    verdicts: list[Verdict]

    @property
    def outcome(self) -> Outcome:
        outcomes = {one.outcome for one in self.verdicts}
        if "failed" in outcomes:
            return "failed"
        return "passed" if outcomes == {"passed"} else "undecided"

    def __bool__(self) -> bool:
        return self.outcome == "passed"


class Count(NamedTuple):
    scored: int
    planned: int

    @property
    def is_short(self) -> bool:
        return self.planned - self.scored > _MOST_MISSING * self.planned

    def __str__(self) -> str:
        return f"only {self.scored:,} of {text.counted(self.planned, 'planned episode')}"


def shortfall(a: Count, b: Count, tasks: Count) -> str | None:
    """What is missing, if too much is. `tasks` are those of A that B has scored too."""
    for name, count in (("B", b), ("A", a)):
        if count.is_short:
            return f"{name} has a score for {count}"
    if tasks.is_short:
        return f"B has a score for only {tasks.scored:,} of A's {tasks.planned:,} tasks"
    return None


def no_worse(finding: Finding | None, margin: float, missing: str | None) -> Verdict:
    """It fails only what the comparison's verdict calls worse."""
    if finding is None:
        return too_little(missing or "no task pairs up")
    worse = "worse than A" + (f" by more than {text.number(margin)}" if margin else "")
    if finding.direction < 0 and _shows_drop_beyond(finding, margin):
        return Verdict("failed", f"B is {worse}: {finding.evidence}.")
    if missing:
        return too_little(missing)
    if margin:
        return _within_margin(finding, margin, worse)

    if finding.direction > 0:
        return Verdict("passed", f"{finding.verdict()}.")
    if (tasks := len(finding.pairs)) >= FEWEST_TASKS:
        if not finding.wins and not finding.losses:
            return Verdict(
                "passed", f"B is not {worse}: it scores the same on all {tasks:,} tasks."
            )
        if all(map(_rules_out_a_large_drop, finding.scales)):
            return Verdict("passed", f"B is not shown to be {worse}: {finding.evidence}.")
    return Verdict("undecided", f"{finding.verdict()}.")


def _shows_drop_beyond(finding: Finding, margin: float) -> bool:
    if not finding.is_mixed:
        return (
            finding.estimate._replace(difference=finding.estimate.difference + margin).direction < 0
        )
    raised = [
        [pair._replace(b=[score + margin for score in pair.b]) for pair in scale]
        for scale in finding.scales
    ]
    return Finding(raised).direction < 0


def _within_margin(finding: Finding, margin: float, worse: str) -> Verdict:
    """No mean spans several scales, so the drop must be ruled out on each."""
    shown = {1: "B is better, and ", -1: "B is worse, and ", 0: ""}[finding.direction]
    for scale in finding.scales:
        if (drop := _largest_drop(scale)) > margin:
            where = text.listed(sorted(pair.task for pair in scale), 3)
            size = f"a drop of {text.rounded(drop)}" if drop < math.inf else "a larger drop"
            left = f"{size}{f' on {where}' if finding.is_mixed else ''} is not ruled out"
            return too_little(f"{finding.evidence}; {shown}{left}", f" whether B is {worse}")
    if finding.direction < 0:
        within = f"by no more than {text.number(margin)}"
        return Verdict("passed", f"B is worse than A, but {within}: {finding.evidence}.")
    return Verdict("passed", f"B is not {worse}: {finding.evidence}.")


def _largest_drop(scale: Sequence[Pair]) -> float:
    """The largest drop that the data do not rule out."""
    found = estimate(scale)
    if not found.interval:
        return math.inf
    drop = -found.interval[0]
    if found.unit == "task" and is_pass_or_fail(scale):
        # However steady these tasks are, B may fail a share of others that so few would miss.
        unseen = 1 - 0.05 ** (1 / len(scale))
        drop = max(drop, unseen - (1 - unseen) * found.difference)
    return drop


def _rules_out_a_large_drop(scale: Sequence[Pair]) -> bool:
    """Equal arms can never prove that the drop is 0, so with no margin they pass on this."""
    finding = Finding([scale])
    sizes = [abs(statistics.mean(pair.a)) for pair in scale]
    large = min(max(sizes) / 5, statistics.mean(sizes) / 2)
    interval = finding.estimate.interval
    return not finding.losses or (interval is not None and interval[0] >= -large)


def too_little(why: str, about: str = "") -> Verdict:
    return Verdict("undecided", f"Too little ran to tell{about}: {why}.")


def at_least(least: float, name: str, scores: Sequence[float], planned: int) -> Verdict:
    """Decided only if no likely scores for the missing episodes would reverse it."""
    count, bar = Count(len(scores), planned), text.number(least)
    if not scores:
        return too_little(f"{name} has no episode with a score")
    missing = planned - len(scores)
    worst = statistics.mean([*scores, *[min(0, *scores)] * missing])
    best = statistics.mean([*scores, *[max(1, *scores)] * missing])
    mean = text.number(statistics.mean(scores))
    found = f"{name} has a mean of {mean} over {text.counted(len(scores), 'episode')}"
    if _is_under(best, least):
        return Verdict("failed", f"{found}, which is under {bar}.")
    if count.is_short:
        return too_little(f"{name} has a score for {count}, with a mean of {mean}")
    if _is_under(worst, least):
        others = f"the {missing:,} with no score could put it on either side of {bar}"
        return too_little(f"{found}, and {others}")
    return Verdict("passed", f"{found}, which is at least {bar}.")


def _is_under(mean: float, least: float) -> bool:
    return mean < least and not math.isclose(mean, least, rel_tol=1e-12)

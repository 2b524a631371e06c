"""Whether two sides differ: the one rule behind the verdict of `compare` and its gate.

Two sides differ only if one 95% interval excludes 0. It is Student's, but wider, because few or
mostly tied scores understate their spread. `benchmarks/verdict.py` measures how often it errs.

- With six or more paired tasks, it is about tasks like these. Its variance is that of the tasks'
  differences, as if three more had differed by the usual amount.
- With fewer, it is about these tasks, run again. Its variance is Welch's, summed over the tasks, as
  if two more attempts had differed by the usual amount. If a side has under three attempts, the
  sides' spreads are pooled.
- If the sides have unequal numbers of attempts, the variance is at least what their pooled spread
  implies.
- If scales differ, it is about B's lead: the share of tasks that it wins, minus the share that it
  loses. With under six tasks or unequal attempts, the share is of all pairs of attempts at a task.

The advice says how many more runs would show a true difference four times in five. Its size is the
difference seen, or the standard error if that is more. If it asks for tasks, more attempts help
too, unless B gains on some tasks and loses on others.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count
from statistics import NormalDist, fmean
from typing import Literal, NamedTuple

from scoreledger import text
from scoreledger.ledger.sql import connect
from scoreledger.projections.metrics.macros import define_macros

FEWEST_TASKS = 6  # on fewer, not even a loss on every task is significant
_FEWEST_ATTEMPTS = 3  # two often agree by chance
# Units that are few, or mostly tied, understate the spread. So it is reckoned as if so many more
# had differed by the usual amount. On pass/fail scores that comes close to the exact tests.
_ADDED_TASKS, _ADDED_ATTEMPTS = 3, 2
_POWER = NormalDist().inv_cdf(0.8)
_MOST_DEGREES = 1000


class Pair(NamedTuple):
    """Each side's scores on one task."""

    task: str
    a: Sequence[float]
    b: Sequence[float]

    @property
    def gain(self) -> float:
        """Means that differ only by rounding tie."""
        a, b = _mean(self.a), _mean(self.b)
        return 0.0 if math.isclose(a, b, rel_tol=1e-14) else b - a


class Estimate(NamedTuple):
    """B minus A, with each task weighing the same."""

    difference: float
    error: float  # the standard one
    degrees: float
    unit: Literal["task", "attempt"]
    limit: float = math.inf  # no difference can be larger

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.degrees < 1 or not 0 < self.error < math.inf:
            return None
        margin = _t_quantile(self.degrees) * self.error
        return max(self.difference - margin, -self.limit), min(self.difference + margin, self.limit)

    @property
    def direction(self) -> int:
        """1 if B is shown to be higher, -1 if lower, and otherwise 0."""
        low, high = self.interval or (0, 0)
        return (low > 0) - (high < 0)

    def __str__(self) -> str:
        interval = f"95%: {text.interval(*self.interval)}" if self.interval else "no interval"
        return f"{text.rounded(self.difference)} ({interval})"


class Advice(NamedTuple):
    """What it takes to show a true `difference`, four times in five."""

    difference: float
    runs: int  # more, on the two sides together
    units: int  # more tasks, or more attempts by each side at each task


@dataclass(frozen=True)
class Finding:
    """What some pairs show. They come in a group for each scale, and there is at least one."""

    scales: Sequence[Sequence[Pair]]

    @cached_property
    def pairs(self) -> list[Pair]:
        return [pair for scale in self.scales for pair in scale]

    @cached_property
    def wins(self) -> int:
        return sum(pair.gain > 0 for pair in self.pairs)

    @cached_property
    def losses(self) -> int:
        return sum(pair.gain < 0 for pair in self.pairs)

    @property
    def is_mixed(self) -> bool:
        return len(self.scales) > 1

    @cached_property
    def estimate(self) -> Estimate:
        """Where scales differ, it is of B's lead: the share that it wins, less that it loses."""
        if not self.is_mixed:
            return estimate(self.pairs)
        by_task = len(self.pairs) >= FEWEST_TASKS
        return estimate(list(map(_as_win if by_task else _as_ranks, self.pairs)))._replace(limit=1)

    @property
    def direction(self) -> int:
        """Ranks can point one way and the tasks' means the other, which shows nothing."""
        shown = self.estimate.direction
        return 0 if self.is_mixed and shown * (self.wins - self.losses) <= 0 else shown

    @cached_property
    def advice(self) -> Advice | None:
        """For the difference that was seen, or its standard error if that is more."""
        found, tasks = self.estimate, len(self.pairs)
        if self.direction or not found.interval:
            return None
        target = min(float(f"{max(abs(found.difference), found.error):.2g}"), found.limit)
        attempts = 2 / fmean(1 / len(pair.a) + 1 / len(pair.b) for pair in self.pairs)
        now, cost = (tasks, 2 * attempts) if found.unit == "task" else (attempts, 2 * tasks)

        def is_enough(more: int) -> bool:
            growth = 1 + more / now
            needed = _t_quantile(found.degrees * growth) + _POWER
            return needed * (found.error / target) <= math.sqrt(growth)

        more = next(filter(is_enough, count(1)))
        return Advice(target, round(more * cost), more)

    @property
    def evidence(self) -> str:
        """A clause, such as "on 9 tasks, B minus A is ..."."""
        tasks = len(self.pairs)
        where = f"on {tasks:,} tasks"
        if self.estimate.unit == "attempt":
            where = "on this task" if tasks == 1 else f"on these {tasks} tasks"
        if not self.is_mixed:
            return f"{where}, B minus A is {self.estimate}"
        low, high = self.estimate.interval or (-1, 1)
        lead = f"{self.estimate.difference:z.0%} (95%: {low:z.0%} to {high:z.0%})"
        return (
            f"{where}, whose scales differ, B wins {self.wins:,} and loses {self.losses:,}, "
            f"and {self.estimate.unit} against {self.estimate.unit} its lead is {lead}"
        )

    def verdict(self, words: tuple[str, str] = ("better", "worse")) -> str:
        """One sentence, without its full stop."""
        if self.direction:
            return f"B is {words[self.direction < 0]} than A: {self.evidence}"
        return f"Too few runs to tell which is {words[0]}: {self.evidence}; {self._what_would()}"

    def _what_would(self) -> str:
        if not (advice := self.advice):
            return f"it takes at least {_FEWEST_ATTEMPTS} attempts on each side, with some spread"
        how = f"{text.counted(advice.units, 'more task')} like these"
        if self.estimate.unit == "attempt":
            how = f"{text.counted(advice.units, 'more attempt')} by each side"
            how += " at each task" * (len(self.pairs) > 1)
        size = f"a difference of {text.number(advice.difference)}"
        if self.is_mixed:
            size = f"a lead of {advice.difference:.0%}"
        return f"about {advice.runs:,} more runs ({how}) would show {size}"


def estimate(pairs: Sequence[Pair]) -> Estimate:
    """Over tasks like these, or where they are too few for that, over attempts at these."""
    scores = [score for pair in pairs for score in (*pair.a, *pair.b)]
    # In units of the largest score, whose square might overflow.
    size = max(map(abs, scores)) or 1.0
    scaled = [Pair(task, [x / size for x in a], [x / size for x in b]) for task, a, b in pairs]
    by_task = len(pairs) >= FEWEST_TASKS
    variance, degrees = _over_tasks(scaled) if by_task else _over_attempts(scaled)
    return Estimate(
        _mean([pair.gain for pair in pairs]),
        math.sqrt(variance) * size,
        degrees,
        "task" if by_task else "attempt",
        limit=1 if 0 <= min(scores) <= max(scores) <= 1 else math.inf,
    )


def is_pass_or_fail(pairs: Sequence[Pair]) -> bool:
    return all(score in (0, 1) for pair in pairs for score in (*pair.a, *pair.b))


def _over_tasks(pairs: Sequence[Pair]) -> tuple[float, float]:
    """The variance of the mean difference, and its degrees of freedom."""
    gains, tasks = [pair.gain for pair in pairs], len(pairs)
    added = _ADDED_TASKS * (_usual_square(gains) or 1)
    least = fmean(_least_variance(a, b) for _, a, b in pairs)
    return (max(_variance(gains), least) + added / (tasks - 1)) / tasks, tasks - 1


def _over_attempts(pairs: Sequence[Pair]) -> tuple[float, float]:
    """Welch's, summed over the tasks, with the degrees of each task's smaller side."""
    sides = [side for pair in pairs for side in (pair.a, pair.b) if min(side) < max(side)]
    gains = [pair.gain for pair in pairs]
    usual = fmean(map(_usual_step, sides)) if sides else _usual_square(gains) or 1
    parts = []
    for _, a, b in pairs:
        if (fewest := min(len(a), len(b))) >= _FEWEST_ATTEMPTS:
            variance = max(_variance(a) / len(a) + _variance(b) / len(b), _least_variance(a, b))
            own = fewest - 1
        else:  # their spread is taken together, as if the sides were equal
            variance, own = _variance([*a, *b]) * (1 / len(a) + 1 / len(b)), len(a) + len(b) - 1
        parts.append((variance + _ADDED_ATTEMPTS * usual / len(pairs) / fewest**2, own))
    total = math.fsum(variance for variance, _ in parts)
    if not total or sum(len(pair.a) + len(pair.b) for pair in pairs) == 2:
        return total, 0
    degrees = 1 / math.fsum((variance / total) ** 2 / own for variance, own in parts)
    return total / len(pairs) ** 2, round(degrees, 9)


def _least_variance(a: Sequence[float], b: Sequence[float]) -> float:
    """A side with fewer attempts may look steady only because it missed a rare failure. So the
    difference of such means varies at least as the two sides' pooled spread implies."""
    if len(a) == len(b):
        return 0
    squares = sum(_variance(side) * (len(side) - 1) for side in (a, b) if len(side) > 1)
    return squares / (len(a) + len(b) - 2) * (1 / len(a) + 1 / len(b))


def _usual_square(differences: Sequence[float]) -> float:
    """The mean square of those that are not 0."""
    return fmean([one * one for one in differences if one] or [0])


def _usual_step(scores: Sequence[float]) -> float:
    """The mean square of the difference between two of these that are not equal."""
    ordered, size = sorted(scores), len(scores)
    unequal = sum(bisect_left(ordered, score) for score in ordered)
    return _variance(scores) * size * (size - 1) / unequal


def _as_win(pair: Pair) -> Pair:
    """Of two equal sides, the one with fewer attempts can win more often, so those go by ranks."""
    if len(pair.a) != len(pair.b):
        return _as_ranks(pair)
    return Pair(pair.task, [pair.gain < 0], [pair.gain > 0])


def _as_ranks(pair: Pair) -> Pair:
    """Their gain is the chance that an attempt of B beats one of A, less that it loses."""
    every = sorted([*pair.a, *pair.b])

    def rank(score: float) -> float:
        return (bisect_left(every, score) + bisect_right(every, score)) / len(every)

    return Pair(pair.task, list(map(rank, pair.a)), list(map(rank, pair.b)))


def _mean(values: Sequence[float]) -> float:
    return sum(value / len(values) for value in values)


def _variance(values: Sequence[float]) -> float:
    return math.dist(values, [fmean(values)] * len(values)) ** 2 / (len(values) - 1)


def _t_quantile(degrees: float) -> float:
    whole, part = divmod(min(degrees, _MOST_DEGREES - 1), 1)
    below, above = _t_quantiles()[int(whole) - 1 : int(whole) + 1]
    return below + part * (above - below)


@cache
def _t_quantiles() -> list[float]:
    query = f"SELECT _metric_t_quantile(range + 1) FROM range({_MOST_DEGREES}) ORDER BY range"
    with connect(is_small=True) as connection:
        define_macros(connection, "compare")  # which calls that one
        return [quantile for (quantile,) in connection.execute(query).fetchall()]

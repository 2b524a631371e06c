"""Which tasks' scores can be averaged together. A task states no range, so its scores decide.

Tasks whose scores all lie from 0 to 1 share a scale. Other tasks share one if their largest scores
are within a factor of ten. If scales differ, a headline has a mean for each, which JSON lists in
`scales`. JSON and CSV then have the plain mean over all tasks only if the evidence is of one kind.
"""

from collections.abc import Iterable
from typing import NamedTuple

_WIDEST_RATIO = 10


class _Span(NamedTuple):
    """The scores seen on one task."""

    least: float
    most: float
    kind: str  # its evidence, or RESCALED

    @property
    def size(self) -> float:
        return max(abs(self.least), abs(self.most))


RESCALED = "rescaled"


def _spans[Task](scores: Iterable[tuple[Task, float, str]]) -> dict[Task, _Span]:
    spans: dict[Task, _Span] = {}
    for task, score, kind in scores:
        least, most, _ = spans.get(task, (score, score, kind))
        spans[task] = _Span(min(least, score), max(most, score), kind)
    return spans


def by_scale[Task](scores: Iterable[tuple[Task, float, str]]) -> list[list[Task]]:
    """Groups the tasks, given each score as its task, its value and its evidence or RESCALED.

    Tasks scored from 0 to 1 come first, and rescaled ones last. The others go together where their
    largest scores are within a factor of ten.
    """
    spans = _spans(scores)
    shares, rescaled, zeros = list[Task](), list[Task](), list[Task]()
    others: list[list[Task]] = []
    for task, span in sorted(spans.items(), key=lambda item: item[1].size):
        if span.kind == RESCALED:
            rescaled.append(task)
        elif not span.size:
            zeros.append(task)
        elif span.least >= 0 and span.most <= 1:
            shares.append(task)
        elif others and span.size <= _WIDEST_RATIO * spans[others[-1][0]].size:
            others[-1].append(task)
        else:
            others.append([task])
    # Nothing but zeros fits any scale, so such a task goes with others that are scored its way.
    homes = {spans[task].kind: group for group in [*others[::-1], shares] for task in group}
    for task in zeros:
        homes.get(spans[task].kind, shares).append(task)
    return [group for group in (shares, *others, rescaled) if group]

"""Charts as data. assets/charts.js draws them, and a template gives their numbers as a table."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from scoreledger.projections.query_result import Record
from scoreledger.projections.report import AGENT_SETUP, BUDGET

MOST_SERIES = 12
MOST_POINTS = 300
PANELS_PER_PAGE = (6, 48)  # in the dashboard, and in a report
_IDENTITY = (*AGENT_SETUP, "agent_version", "split", "position")

type Numbers = Sequence[float | None]


class Series(msgspec.Struct, omit_defaults=True):
    name: str
    style: int  # a colour, with a dash and a marker of its own
    shape: Literal["steps", "line", "dots"]
    x: Numbers
    y: Numbers
    low: Numbers = ()
    high: Numbers = ()
    note: str = ""


class Chart(msgspec.Struct, omit_defaults=True):
    x_title: str
    y_title: str
    series: list[Series]
    is_log: bool = False
    is_whole: bool = False  # whether x counts something
    ticks: Sequence[tuple[float, str]] = ()
    marks: Sequence[tuple[float, str]] = ()

    @property
    def json(self) -> str:
        return msgspec.json.encode(self).decode()


class Styles:
    """An agent keeps its style in every chart of a page, whatever it is called there."""

    def __init__(self) -> None:
        self._known: dict[str, int] = {}

    def of(self, records: Sequence[Record]) -> list[int]:
        """For the series of one chart. A budget tells series apart only where an agent has several
        there, since it otherwise differs from task to task."""
        agents = [ascii([one[name] for name in _IDENTITY]) for one in records]
        keys = [
            ascii([agent, one["history"], *(one[name] for name in BUDGET)])
            if agents.count(agent) > 1
            else agent
            for agent, one in zip(agents, records, strict=True)
        ]
        return [self._known.setdefault(key, len(self._known)) for key in keys]


def time_unit(longest: float) -> tuple[float, str]:
    """A unit for an axis that runs to `longest` seconds: its length in seconds, and its name."""
    if longest >= 3 * 3600:
        return 3600, "hours"
    return (60, "minutes") if longest >= 300 else (1, "seconds")


def thinned[T](points: Sequence[T], most: int = MOST_POINTS) -> list[T]:
    """At most `most` of them, evenly spaced, with the first and the last."""
    if len(points) <= most:
        return list(points)
    return [points[i * (len(points) - 1) // (most - 1)] for i in range(most)]

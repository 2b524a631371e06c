"""Charts as data. assets/charts.js draws them, and a template gives their numbers as a table."""

from collections.abc import Sequence
from itertools import chain, count
from typing import Literal

import msgspec

from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record
from scoreledger.projections.report import AGENT_SETUP

MOST_SERIES = 12
MOST_POINTS = 300
PANELS_PER_PAGE = (6, 48)  # in the dashboard, and in a report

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
    of_points: int = 0  # how many it had before it was thinned


class Chart(msgspec.Struct, omit_defaults=True):
    x_title: str
    y_title: str
    series: list[Series]
    is_log: bool = False
    # A duration is in seconds, and is drawn in a unit that suits it. A date is in Unix seconds.
    x_kind: Literal["number", "count", "duration", "date"] = "number"
    ticks: Sequence[tuple[float, str]] = ()
    marks: Sequence[tuple[float, str]] = ()

    @property
    def json(self) -> str:
        return msgspec.json.encode(self).decode()


class Styles:
    """An agent has one style on every page and under every filter: its place among the lab's."""

    def __init__(self, database: Database) -> None:
        agents = database.rows(f"""
            SELECT {", ".join(AGENT_SETUP)} FROM log.results GROUP BY ALL ORDER BY min(plan_rank)
        """)
        self._agents = {_agent(one): number for number, one in enumerate(agents.records())}
        self._others: dict[tuple[str, int], int] = {}
        self._places: dict[tuple[str, str], int] = {}  # of a named series, among its agent's

    def of(self, records: Sequence[Record], names: Sequence[str]) -> list[int]:
        """For the series of one chart. An agent's further series get styles that no agent has,
        and keep them in the page's later charts."""
        series = list(zip(map(_agent, records), names, strict=True))
        taken, styles = set[tuple[str, int]](), {}
        for n, (agent, name) in sorted(enumerate(series), key=lambda s: s[1] not in self._places):
            wanted = chain([self._places.get((agent, name), 0)], count())
            place = next(one for one in wanted if (agent, one) not in taken)
            taken.add((agent, place))
            self._places.setdefault((agent, name), place)
            unused = len(self._agents) + len(self._others)
            styles[n] = (
                self._others.setdefault((agent, place), unused) if place else self._agents[agent]
            )
        return [styles[n] for n in range(len(series))]


def _agent(record: Record) -> str:
    return ascii([record[name] for name in AGENT_SETUP])


def thinned[T](points: Sequence[T], most: int = MOST_POINTS) -> list[T]:
    """At most `most` of them, evenly spaced, with the first and the last."""
    if len(points) <= most:
        return list(points)
    return [points[i * (len(points) - 1) // (most - 1)] for i in range(most)]

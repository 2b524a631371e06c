"""Charts as data. assets/charts.js draws them, and a template gives their numbers as a table."""

from collections import Counter
from collections.abc import Sequence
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

    def of(self, records: Sequence[Record]) -> list[int]:
        """For the series of one chart. An agent's further series get styles that no agent has."""
        seen, styles = Counter[str](), []
        for agent in map(_agent, records):
            style = self._agents[agent]
            if seen[agent]:
                unused = len(self._agents) + len(self._others)
                style = self._others.setdefault((agent, seen[agent]), unused)
            seen[agent] += 1
            styles.append(style)
        return styles


def _agent(record: Record) -> str:
    return ascii([record[name] for name in AGENT_SETUP])


def thinned[T](points: Sequence[T], most: int = MOST_POINTS) -> list[T]:
    """At most `most` of them, evenly spaced, with the first and the last."""
    if len(points) <= most:
        return list(points)
    return [points[i * (len(points) - 1) // (most - 1)] for i in range(most)]

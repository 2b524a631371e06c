"""Charts as data. assets/charts.js draws them, and a template gives their numbers as a table."""

from collections.abc import Sequence
from typing import Literal

import msgspec

MOST_SERIES = 12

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


class Styles(dict[str, int]):
    """A name keeps its style in every chart of a page."""

    def __missing__(self, name: str) -> int:
        return self.setdefault(name, len(self))


def time_unit(longest: float) -> tuple[float, str]:
    """Seconds in the unit, and its name."""
    if longest >= 3 * 3600:
        return 3600, "hours"
    return (60, "minutes") if longest >= 300 else (1, "seconds")

"""The address of a page, what a page is made from, and how it links to the others."""

import os
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import quote, urlencode

import msgspec
from msgspec.structs import replace

from scoreledger.api.open_tables import select, tag_values
from scoreledger.api.reports import Report
from scoreledger.errors import InputError
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.reader import Source
from scoreledger.projections.database import Database
from scoreledger.projections.selection import Selection
from scoreledger.projections.transcripts.messages import Role

type Axis = Literal["time", "submissions", "tokens", "dollars"]
type Kind = Literal["submission", "snapshot", "step", "call", "milestone"]
type Context = dict[str, Any]  # what a template is given

SECTIONS = {
    "overview": "Overview",
    "curves": "Anytime",
    "budgets": "Budgets",
    "streams": "Streams",
    "spend": "Spend",
    "failures": "Failures",
    "review": "Review",
    "episodes": "Episodes",
    "search": "Search",
    "projections": "Projections",
}
_LISTS = ("tag", "by")
_Number = Annotated[int, msgspec.Meta(ge=0, le=10**12)]


class Route(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str = "overview"
    # Which episodes. These go along from page to page.
    sweep: str | None = None
    tag: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    # What one page shows of them.
    page: Annotated[int, msgspec.Meta(ge=1, le=10**9)] = 1
    x: Axis = "time"
    scale: Literal["linear", "log"] = "linear"
    cohort: str | None = None  # the headline_id of a leaderboard's row
    board: str | None = None  # the id of that leaderboard's ranking
    q: Annotated[str, msgspec.Meta(max_length=1000)] | None = None  # what to search for
    task: str | None = None
    agent: str | None = None
    model: str | None = None
    category: str | None = None
    status: str | None = None
    table: str | None = None
    id: str | None = None
    event: _Number | None = None  # its `seq`
    kind: Kind | None = None
    order: Literal["newest", "oldest"] = "newest"
    role: Role | None = None
    beside: str | None = None  # another episode or `replay`, whose transcript is shown too
    step: _Number | None = None
    message: _Number | None = None  # its `n`
    file: str | None = None
    line: _Number | None = None
    part: Annotated[int, msgspec.Meta(ge=1, le=10**9)] | None = None

    @classmethod
    def parse(cls, page_name: str, query: Iterable[tuple[str, str]]) -> "Route":
        given = [(name, value) for name, value in query if value]
        fields: dict[str, Any] = dict(given) | {"name": page_name or "overview"}
        for name in _LISTS:
            fields[name] = list(dict.fromkeys(value for key, value in given if key == name))
        try:
            return msgspec.convert(fields, cls, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"this address cannot be read: {error}") from error

    @property
    def scope(self) -> "Route":
        return Route(sweep=self.sweep, tag=self.tag, by=self.by)

    @property
    def section(self) -> str:
        return self.name if self.name in SECTIONS else "episodes"

    def parameters(self) -> list[tuple[str, str]]:
        fields = msgspec.to_builtins(self)
        fields.pop("name", None)
        return [
            (name, str(one))
            for name, value in fields.items()
            for one in (value if name in _LISTS else [value])
        ]

    def url(self) -> str:
        """Relative, so that the pages can stand under any path."""
        query = urlencode(self.parameters(), quote_via=quote)
        return ("./" if self.name == "overview" else self.name) + (query and f"?{query}")


class Pager(NamedTuple):
    span: range
    total: int
    noun: str


@dataclass(frozen=True)
class Page:
    """What a page's queries and its template are given, in the dashboard or in a report."""

    database: Database
    route: Route
    # Only a report has these: its one scope, and the anchors of the pages that it holds.
    home: Route | None = None
    anchor_of: Callable[[Route], str | None] = lambda _: None
    lab: str | None = None  # for --lab, where the pages are of one that can be written to

    @property
    def is_live(self) -> bool:
        return self.home is None

    @property
    def is_filtered(self) -> bool:
        return bool(self.route.sweep or self.route.tag)

    @cached_property
    def selection(self) -> Selection:
        return select(self.database, self.route.sweep, self.route.tag, self.route.by)

    @property
    def report(self) -> Report:
        return Report(self.database, self.selection)

    @cached_property
    def tags(self) -> dict[str, list[str]]:
        """The whole lab's tags, or in a report only those of its episodes."""
        return tag_values(self.database, None if self.is_live else self.selection)

    @cached_property
    def sweeps(self) -> list[str]:
        rows = self.database.rows("SELECT name FROM log.sweep_groups ORDER BY name")
        return [name for (name,) in rows.values]

    def span(self, live: int, in_report: int) -> range:
        """Which items to show, given how many fit in the dashboard and in a report."""
        size = live if self.is_live else in_report
        return range((self.route.page - 1) * size, self.route.page * size)

    def paginate[T](
        self, items: list[T], sizes: tuple[int, int], noun: str
    ) -> tuple[list[T], Pager]:
        span = self.span(*sizes)
        return items[span.start : span.stop], Pager(span, len(items), noun)

    def to(self, name: str, **changes: Any) -> str | None:
        """The address of another page, or None where a report lacks it."""
        return self._address(replace(self.home or self.route.scope, name=name, **changes))

    def here(self, **changes: Any) -> str | None:
        """The address of this page with other parameters, by default at its first items."""
        return self._address(
            replace(self.route, **{"page": 1, "event": None, "step": None} | changes)
        )

    def _address(self, route: Route) -> str | None:
        if self.is_live:
            return route.url()
        return (anchor := self.anchor_of(route)) and f"#{anchor}"


def lab_name(source: Source) -> str:
    place = source.place
    if isinstance(place, RemoteLab):
        return place.servers[0].partition("://")[2]
    return (place if isinstance(place, Path) else place.root).name


def lab_argument(source: Source) -> str:
    """For --lab, in a command that a page suggests."""
    if isinstance(source.place, RemoteLab):
        return shlex.quote(source.place.location)
    place = source.place if isinstance(source.place, Path) else source.place.root
    return shlex.quote(min(str(place), os.path.relpath(place), key=len))


def view_command(source: Source) -> str:
    key = "" if source.key is None else f" --key {source.key}"
    return f"scoreledger view --lab {lab_argument(source)}{key}"

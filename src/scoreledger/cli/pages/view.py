"""What a page is made from, and how it links to the others."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from scoreledger.cli.pages.routes import Route
from scoreledger.projections.database import Database
from scoreledger.projections.selection import Selection
from scoreledger.projections.views.tags import select, tag_values

type Context = dict[str, Any]  # what a template is given


class Pager(NamedTuple):
    span: range
    total: int
    noun: str


@dataclass(frozen=True)
class View:
    database: Database
    route: Route
    # Only a report has these: its one scope, and the anchors of the pages that it holds.
    home: Route | None = None
    anchor_of: Callable[[Route], str | None] = lambda _: None

    @property
    def is_live(self) -> bool:
        return self.home is None

    @cached_property
    def selection(self) -> Selection:
        return select(self.database, self.route.sweep, self.route.tag, self.route.by)

    @cached_property
    def tags(self) -> dict[str, list[str]]:
        """Of the whole lab, or in a report of its own episodes."""
        return tag_values(self.database, Selection() if self.is_live else self.selection)

    @cached_property
    def sweeps(self) -> list[str]:
        rows = self.database.rows("SELECT name FROM log.sweep_groups ORDER BY name")
        return [name for (name,) in rows.values]

    def span(self, live: int, in_report: int) -> range:
        """The items that this page holds."""
        size = live if self.is_live else in_report
        return range((self.route.page - 1) * size, self.route.page * size)

    def to(self, view: str, **changes: Any) -> str | None:
        """The address of another page, or None where a report lacks it."""
        return self._address(replace(self.home or self.route.scope, view=view, **changes))

    def here(self, **changes: Any) -> str | None:
        return self._address(replace(self.route, **{"page": 1} | changes))

    def _address(self, route: Route) -> str | None:
        if self.is_live:
            return route.url()
        return (anchor := self.anchor_of(route)) and f"#{anchor}"

"""The address of a page."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal
from urllib.parse import quote, urlencode

import msgspec

from scoreledger.ledger.errors import InputError
from scoreledger.projections.views.curves import Axis
from scoreledger.projections.views.timeline import Kind

SECTIONS = {
    "overview": "Overview",
    "curves": "Anytime",
    "budgets": "Budgets",
    "streams": "Streams",
    "failures": "Failures",
    "episodes": "Episodes",
    "projections": "Projections",
}
_LISTS = ("tag", "by")


class Route(msgspec.Struct, frozen=True, omit_defaults=True):
    view: str = "overview"
    # Which episodes. These go along from page to page.
    sweep: str | None = None
    tag: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    # What one page shows of them.
    page: Annotated[int, msgspec.Meta(ge=1, le=10**9)] = 1
    x: Axis = "time"
    scale: Literal["linear", "log"] = "linear"
    cohort: str | None = None  # a row of a leaderboard
    task: str | None = None
    agent: str | None = None
    model: str | None = None
    category: str | None = None
    status: str | None = None
    table: str | None = None
    id: str | None = None
    event: Annotated[int, msgspec.Meta(ge=0, le=10**12)] | None = None
    kind: Kind | None = None
    order: Literal["newest", "oldest"] = "newest"

    @classmethod
    def parse(cls, view: str, query: Iterable[tuple[str, str]]) -> "Route":
        given = [(name, value) for name, value in query if value]
        fields: dict[str, Any] = dict(given) | {"view": view or "overview"}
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
        return self.view if self.view in SECTIONS else "episodes"

    def parameters(self) -> list[tuple[str, str]]:
        fields = msgspec.to_builtins(self)
        fields.pop("view", None)
        return [
            (name, str(one))
            for name, value in fields.items()
            for one in (value if name in _LISTS else [value])
        ]

    def url(self) -> str:
        """Relative, so that the pages can stand under any path."""
        query = urlencode(self.parameters(), quote_via=quote)
        return ("./" if self.view == "overview" else self.view) + (query and f"?{query}")

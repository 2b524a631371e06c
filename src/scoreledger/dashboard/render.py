"""Renders a page's template as HTML, in which all that came from the log is escaped."""

import json
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from scoreledger import text
from scoreledger.api import display_names
from scoreledger.dashboard.page_context import SECTIONS, Context, Page
from scoreledger.dashboard.pages import budgets, curves, lists, overview, spend, streams
from scoreledger.ledger.fold.lookup import short

# Those that a report has too.
PAGES: dict[str, Callable[[Page], Context]] = {
    "overview": overview.overview,
    "curves": curves.curves,
    "budgets": budgets.budgets,
    "streams": streams.streams,
    "spend": spend.spend,
    "failures": lists.failures,
    "episodes": lists.episodes,
    "projections": lists.projections,
}
# Plotly writes styles of its own, and saves a picture by way of a blob.
CONTENT_POLICY = (
    "default-src 'none'; base-uri 'none'; style-src 'self' 'unsafe-inline'; img-src data: blob:"
)
_HERE = Path(__file__).parent


def render(template: str, context: Context) -> Markup:
    return Markup(_environment().get_template(f"{template}.html").render(context))


def asset(name: str) -> str:
    if name == "plotly.js":
        return (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    return (_HERE / "assets" / name).read_text("utf-8")


def _shown(value: Any) -> Any:
    if isinstance(value, Markup):
        return value
    return text.visible(value) if isinstance(value, str) else "" if value is None else value


def _exact(value: float) -> str:
    """A place on an axis. Were it rounded, a row could claim a score before it was reached."""
    return f"{value:,.9f}".rstrip("0").removesuffix(".")


def _split_at(words: str, sought: str | None) -> list[str]:
    """Every second piece is what was sought."""
    return re.split(f"({re.escape(sought)})", words, flags=re.IGNORECASE) if sought else [words]


def _date(seconds: float) -> str:
    return (datetime(1970, 1, 1) + timedelta(seconds=seconds)).isoformat(" ", "microseconds")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    helpers: list[Callable[..., Any]] = [
        *(text.score, text.dollars, text.compact, text.size, text.clipped),
        *(text.counted, text.duration, text.number, text.cell, text.listed, text.utc_time),
        *(display_names.isolation, display_names.budget, short, _exact, _date, _split_at),
    ]
    environment.filters |= {helper.__name__.lstrip("_"): helper for helper in helpers}
    environment.filters |= {
        "commas": "{:,}".format,
        "key": lambda value: sha256(ascii(value).encode()).hexdigest()[:12],
        "pretty": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    }
    environment.globals["sections"] = SECTIONS
    return environment

"""Turns what a page shows into HTML, in which all that came from the log is text."""

import json
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from scoreledger import text
from scoreledger import text as figures
from scoreledger.api import labels
from scoreledger.dashboard.pages import curves, episodes, overview
from scoreledger.dashboard.pages.curves import thinned
from scoreledger.dashboard.routes import SECTIONS, Context, Page
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.reader import Source
from scoreledger.ledger.fold.lookup import short

PAGES: dict[str, Callable[[Page], Context]] = {
    "overview": overview.overview,
    "curves": curves.curves,
    "budgets": curves.budgets,
    "streams": curves.streams,
    "failures": episodes.failures,
    "episodes": episodes.episodes,
    "projections": episodes.projections,
}
# Plotly writes styles of its own, and saves a picture by way of a blob.
POLICY = (
    "default-src 'none'; base-uri 'none'; style-src 'self' 'unsafe-inline'; img-src data: blob:"
)
_HERE = Path(__file__).parent


def render(template: str, context: Context) -> Markup:
    return Markup(_environment().get_template(f"{template}.html").render(context))


def asset(name: str) -> str:
    if name == "plotly.js":
        return (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    return (_HERE / "assets" / name).read_text("utf-8")


def name_of(source: Source) -> str:
    place = source.place
    if isinstance(place, RemoteLab):
        return place.servers[0].partition("://")[2]
    return (place if isinstance(place, Path) else place.root).name


def _shown(value: Any) -> Any:
    if isinstance(value, Markup):
        return value
    return figures.visible(value) if isinstance(value, str) else "" if value is None else value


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
        *(figures.score, text.dollars, figures.compact, figures.size, figures.clipped),
        *(text.counted, text.duration, text.number, text.cell, text.listed),
        *(labels.isolation, labels.budget, short, thinned),
    ]
    environment.filters |= {helper.__name__: helper for helper in helpers}
    environment.filters |= {
        "commas": "{:,}".format,
        "key": lambda value: sha256(ascii(value).encode()).hexdigest()[:12],
        "pretty": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    }
    environment.globals["sections"] = SECTIONS
    return environment

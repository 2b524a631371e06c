"""The command that prints scores, or writes them as a score card or an HTML report."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.options import Format
from scoreledger.cli.render.output import printing_to, warn
from scoreledger.errors import InputError

Sweep = Annotated[
    str | None, typer.Option("--sweep", metavar="NAME", help="Only this sweep, stream or job.")
]


class ReportFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"
    HTML = "html"


_BY_SUFFIX = {f".{form}": form for form in ReportFormat} | {".md": ReportFormat.MARKDOWN}


def report(
    kind: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only episode, trace, headline or a custom projection."),
    ] = None,
    sweep: Sweep = None,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="K=V", help="Only the episodes with this tag.")
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="TAG", help="Group by this tag as well.")
    ] = None,
    reward: o.Reward = None,
    as_of: o.AsOf = None,
    lab: o.Lab = o.DEFAULT_LAB,
    form: Annotated[
        ReportFormat | None,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="markdown is a score card, and html the dashboard as one file.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Write it here, by default as its suffix says."
        ),
    ] = None,
    allow: o.Allow = None,
) -> None:
    """Print scores, headlines and your own projections.

    Examples:
      scoreledger report
      scoreledger report --sweep nightly --by suite --format csv
      scoreledger report --format html --output report.html
    """
    from scoreledger.api import report as api
    from scoreledger.cli.render import results
    from scoreledger.lab.reader import Source

    form = form or _BY_SUFFIX.get(output.suffix.lower() if output else "", ReportFormat.TABLE)
    if kind and form == ReportFormat.HTML:
        raise InputError("--format html has every kind of result: leave out --kind")
    tags, splits = tuple(tag or ()), tuple(dict.fromkeys(by or ()))
    is_published = not kind and form in (ReportFormat.HTML, ReportFormat.MARKDOWN)
    with printing_to(output):
        found = api.report(
            lab,
            sweep=sweep,
            tags=tags,
            by=splits,
            reward=reward,
            as_of=as_of,
            for_others=is_published,
            allow=allow or (),
            warn=warn,
        )
        if form == ReportFormat.HTML:
            from scoreledger.dashboard.html_report import html_report
            from scoreledger.dashboard.routes import Route

            page = html_report(
                Source.at(lab), found.database, Route(sweep=sweep, tag=tags, by=splits)
            )
            sys.stdout.buffer.write(page.encode())
        elif is_published:
            from scoreledger.api.publish import score_card
            from scoreledger.cli.render.score_card import print_score_card

            print_score_card(score_card(Source.at(lab), found), tags)
        elif kind is not None:
            results.show_kind(found, found.kind_named(kind), Format(form))
        else:
            results.show_report(found, Format(form))
            if form == ReportFormat.TABLE:
                results.show_projections(found, Format.TABLE)

"""The command that prints scores, or writes them as a score card or an HTML report."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scoreledger.api.tables import open_database
from scoreledger.cli import options as o
from scoreledger.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from scoreledger.projections.database import Database
    from scoreledger.projections.selection import Selection


Sweep = Annotated[
    str | None, typer.Option("--sweep", metavar="NAME", help="Only this sweep, stream or job.")
]
_KINDS = ("episode", "trace", "headline")
_SIDE = "A sweep, agent or model, or NAME=VALUE. Commas join several."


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
    from scoreledger.api.tables import select
    from scoreledger.cli.render.output import printing_to
    from scoreledger.lab.reader import Source

    form = form or _BY_SUFFIX.get(output.suffix.lower() if output else "", ReportFormat.TABLE)
    if kind and form == ReportFormat.HTML:
        raise InputError("--format html has every kind of result: leave out --kind")
    is_published = not kind and form in (ReportFormat.HTML, ReportFormat.MARKDOWN)
    tags, splits = tuple(tag or ()), tuple(dict.fromkeys(by or ()))
    with printing_to(output):
        database = open_database(lab, as_of, reward=reward, for_others=is_published)
        if is_published:
            from scoreledger.cli.secret_check import check_episodes, read_secret_ids

            episodes = select(database, sweep, tags, splits).episodes
            check_episodes(lab, episodes, read_secret_ids(allow, "--allow"))
        if form == ReportFormat.HTML:
            from scoreledger.dashboard.html_report import html_report
            from scoreledger.dashboard.routes import Route

            page = html_report(Source.at(lab), database, Route(sweep=sweep, tag=tags, by=splits))
            sys.stdout.buffer.write(page.encode())
        elif is_published:
            from scoreledger.cli.render.score_card import print_score_card

            print_score_card(Source.at(lab), database, select(database, sweep, tags, splits), tags)
        else:
            _print_rows(database, select(database, sweep, tags, splits), kind, o.Format(form))


def _print_rows(
    database: "Database", selection: "Selection", kind: str | None, output: o.Format
) -> None:
    from scoreledger.cli.render import results as parts
    from scoreledger.cli.render.formats import is_for_people

    match kind and kind.strip().lower():
        case None if is_for_people(output):
            parts.show_groups(database, selection, output)
            parts.show_headlines(database, selection, output, only_telling=True)
            parts.show_custom_tables(database, selection, output)
        case None | "episode":
            parts.show_groups(database, selection, output)
        case "trace":
            parts.show_groups(database, selection, output, of_traces=True)
        case "headline":
            parts.show_headlines(database, selection, output)
        case str(name) if name in database.custom.files:
            parts.show_custom_table(database, name, selection, output)
        case _:
            known = [*_KINDS, *database.custom.names]
            fix = did_you_mean(kind or "", known, f"choose from {', '.join(known)}")
            raise InputError(f"no --kind {kind!r}: {fix}")

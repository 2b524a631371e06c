"""The command that prints the log's events."""

import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Annotated

import typer

from scoreledger import text
from scoreledger.cli import options as o
from scoreledger.cli.options import Format
from scoreledger.cli.render.formats import (
    json_lines,
    markdown_line,
    print_csv_lines,
    show,
    table_of,
)
from scoreledger.cli.render.output import say, warn
from scoreledger.errors import InputError
from scoreledger.projections.rows import Record, Rows

_COLUMNS = ("seq", "time (UTC)", "chain", "type", "detail")
_FOLLOWED_LINE = "{:>7}  {:<19}  {:<16}  {:<20}  {}"  # fixed, since later rows cannot be measured
_LEFT_OUT_OF_DETAIL = (
    *("request", "token_hash", "retry", "pacing", "text", "sweep", "spec", "usage", "setup"),
    *("harbor_digest", "resolved", "points", "refs", "trees", "rules"),
)
_MAX_DETAIL_CHARS = 160


def log(
    episode: Annotated[
        str | None, typer.Argument(metavar="[EPISODE]", help="Only this episode's events.")
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Print the signed records as they are stored.")
    ] = False,
    follow: Annotated[
        bool,
        typer.Option("--follow", "-f", help="Go on with new ones, until Ctrl-C or EPISODE's end."),
    ] = False,
    as_of: o.AsOf = None,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Print the log's events.

    Examples:
      scoreledger log 5d6708cc
      scoreledger log --follow
    """
    from scoreledger.api.log import events, follow_events, signed_records

    if follow and (raw or as_of):
        raise InputError("--follow prints rows as they come: leave out --raw and --as-of")
    if raw and as_of:
        raise InputError("--raw prints the whole log: leave out --as-of")
    if follow:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            _print_batches(follow_events(lab, episode, progress=say), output)
    elif raw:
        sys.stdout.buffer.writelines(signed_records(lab, episode))
        sys.stdout.flush()
    else:
        rows = events(lab, episode, as_of=as_of, warn=warn)
        if not rows.values:
            say("that episode is planned, and has not started")
        show(rows, output, for_people=table_of(_lines(rows)))


def _print_batches(batches: Iterator[Rows], output: Format) -> None:
    first = next(batches)  # before anything is printed, since it may fail
    if output == Format.JSON:
        _print_json_array(chain([first], batches))
        return
    for rows in chain([first], batches):
        _print_batch(rows, output, with_header=rows is first)
        sys.stdout.flush()


def _print_json_array(batches: Iterable[Rows]) -> None:
    """One object on each line. The array is closed even on Ctrl-C or an error."""
    before = "["
    try:
        for rows in batches:
            for line in json_lines(rows):
                sys.stdout.buffer.write(f"{before}{line}\n".encode())
                before = ","
            sys.stdout.flush()
    finally:
        print("[]" if before == "[" else "]", flush=True)


def _print_batch(rows: Rows, output: Format, *, with_header: bool) -> None:
    if output == Format.CSV:
        print_csv_lines([rows.columns, *rows.values] if with_header else rows.values)
        return
    header = [_COLUMNS, ("---",) * len(_COLUMNS)] if output == Format.MARKDOWN else [_COLUMNS]
    for line in [*(header if with_header else ()), *(one.values() for one in _lines(rows))]:
        if output == Format.MARKDOWN:
            print(markdown_line(line))
        else:
            print(text.printable(_FOLLOWED_LINE.format(*map(text.cell, line)).rstrip()))


def _lines(events: Rows) -> list[Record]:
    from scoreledger.ledger.fold.lookup import short

    lines = []
    for event in events.records():
        kind, _, name = event["chain"].partition(".")
        body = dict(event["body"])
        if spec := body.get("spec"):
            body |= {"episode": short(spec["id"]), "task": spec["task"], "agent": spec["agent"]}
        if origin := body.get("origin"):
            body["origin"] = short(origin["source"]["episode"])
        detail = _detail(body, event["notes"] or {})
        chain_name = f"{kind} {short(name)}".strip()
        values = (event["seq"], event["time"], chain_name, event["type"], detail)
        lines.append(dict(zip(_COLUMNS, values, strict=True)))
    return lines


def _detail(body: Record, notes: Record) -> str:
    last_line = (notes.get("detail") or "").strip().rpartition("\n")[2]
    fields = body.get("usage", {}) | body.get("setup", {}) | body
    fields |= {"reason": notes.get("reason") or body.get("reason"), "detail": last_line or None}
    shown = [
        f"{name}={text.cell(value)[:_MAX_DETAIL_CHARS]}"
        for name, value in fields.items()
        if value not in (None, [], {})
        and name not in _LEFT_OUT_OF_DETAIL
        and not name.endswith(("_ref", "_tree"))
    ]
    return " ".join(shown)

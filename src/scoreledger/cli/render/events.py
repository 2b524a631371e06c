"""Prints the log's events for people, and as they come."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain

from scoreledger import text
from scoreledger.cli.options import Format
from scoreledger.cli.render.output import json_lines, markdown_line, print_csv_lines
from scoreledger.ledger.fold.lookup import short
from scoreledger.projections.query_result import Record, Rows

_COLUMNS = ("seq", "time (UTC)", "chain", "type", "detail")
_FOLLOWED_LINE = "{:>7}  {:<19}  {:<16}  {:<20}  {}"  # fixed, since later rows cannot be measured
_LEFT_OUT_OF_DETAIL = (
    *("request", "token_hash", "retry", "pacing", "text", "sweep", "spec", "usage", "setup"),
    *("harbor_digest", "resolved", "points", "refs", "trees", "rules", "price"),
    *("base", "rubric", "content_type", "first_byte_sec", "api"),
    *("heads", "receipt", "timestamps", "cosignatures"),
)
_MAX_DETAIL_CHARS = 160


def print_followed(batches: Iterator[Rows], output: Format) -> None:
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
    for line in [*(header if with_header else ()), *(one.values() for one in event_lines(rows))]:
        if output == Format.MARKDOWN:
            print(markdown_line(line))
        else:
            print(text.printable(_FOLLOWED_LINE.format(*map(text.cell, line)).rstrip()))


def event_lines(events: Rows) -> list[Record]:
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

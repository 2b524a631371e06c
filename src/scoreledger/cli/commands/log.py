"""The command that prints the log's events."""

import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Annotated

import typer

from scoreledger.api.tables import open_database
from scoreledger.cli import options as o
from scoreledger.cli.options import Format
from scoreledger.cli.render import formats
from scoreledger.cli.render.output import say
from scoreledger.cli.render.results import event_line
from scoreledger.errors import InputError
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import Source
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_episode
from scoreledger.projections.rows import Rows
from scoreledger.projections.watcher import DatabaseWatcher
from scoreledger.text import cell, printable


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
    from scoreledger.cli.render.formats import show
    from scoreledger.cli.render.results import events_layout
    from scoreledger.ledger.fold.lookup import find_episode

    if follow and (raw or as_of):
        raise InputError("--follow prints rows as they come: leave out --raw and --as-of")
    if follow:
        follow_log(lab, episode, output)
        return
    if raw and as_of:
        raise InputError("--raw prints the whole log: leave out --as-of")
    if raw:
        _print_records(lab, episode)
        return
    database = open_database(lab, as_of)
    # An id on the log is 32 hexadecimal digits, so it is safe within quotes.
    only = f"WHERE episode_id = '{find_episode(database.state, episode)}'" if episode else ""
    rows = database.rows(f"FROM events {only} ORDER BY seq")
    if not rows.values:
        say("that episode is planned, and has not started")
    show(rows, output, for_people=events_layout(rows))


def _print_records(lab: str, episode: str | None) -> None:
    import asyncio

    from scoreledger.lab.reader import Source
    from scoreledger.ledger.events import episode_chain
    from scoreledger.ledger.fold.lookup import find_episode
    from scoreledger.ledger.spool import Spool

    async def print_verified(spool: Spool) -> None:
        async with Source.at(lab).replay(spool.add) as replay:
            only = episode and episode_chain(find_episode(replay.state, episode))
        for record in spool.records(without=replay.state.redacted):
            if not only or record.envelope.chain == only:
                sys.stdout.buffer.write(record.line())

    with Spool() as spool:
        asyncio.run(print_verified(spool))
    sys.stdout.flush()


_POLL_SEC = 0.25
_LINE = "{:>7}  {:<19}  {:<16}  {:<20}  {}"  # later rows are not there to be measured


def follow_log(lab: str, episode: str | None, output: Format) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        batches = _batches(Source.at(lab), episode)
        first = next(batches)
        if output == Format.JSON:
            _print_array(chain([first], batches))
            return
        for rows in chain([first], batches):
            _print_lines(rows, output, with_header=rows is first)
            sys.stdout.flush()


def _batches(source: Source, episode: str | None) -> Iterator[Rows]:
    watched, seen, start = DatabaseWatcher(source), None, 0
    while True:
        version, database = watched.current()
        if database is None and seen is None:
            say("there is no such lab yet: waiting for one")
        if database and version != seen:
            # An id on the log is 32 hexadecimal digits, so it is safe within quotes.
            episode = episode and find_episode(database.state, episode)
            only = f"AND episode_id = '{episode}'" if episode else ""
            rows = database.rows(f"FROM events WHERE seq >= {start} {only} ORDER BY seq")
            start = rows.values[-1][0] + 1 if rows.values else start
            yield rows
            is_bundle = not isinstance(source.place, LabFolder)
            if is_bundle or (episode and _has_ended(database.state, episode)):
                return
        seen = version
        time.sleep(_POLL_SEC)


def _has_ended(state: LabState, episode_id: str) -> bool:
    episode = state.episodes[episode_id]
    if episode.is_sealed:
        return episode.is_settled(episode.current.start.retry)
    return episode.status == "cancelled" and not episode.epoch_is_open


def _print_array(batches: Iterable[Rows]) -> None:
    """An object a line, in an array that is whole however it ends."""
    before = "["
    try:
        for rows in batches:
            for line in formats.json_lines(rows):
                sys.stdout.buffer.write(f"{before}{line}\n".encode())
                before = ","
            sys.stdout.flush()
    finally:
        print("[]" if before == "[" else "]", flush=True)


def _print_lines(rows: Rows, output: Format, *, with_header: bool) -> None:
    if output == Format.CSV:
        formats.print_csv_lines([rows.columns, *rows.values] if with_header else rows.values)
        return
    lines = [list(event_line(record).values()) for record in rows.records()]
    if with_header:
        rule = [["---"] * 5] if output == Format.MARKDOWN else []
        lines = [["seq", "time (UTC)", "chain", "type", "detail"], *rule, *lines]
    for line in lines:
        if output == Format.MARKDOWN:
            print(formats.markdown_line(line))
        else:
            print(printable(_LINE.format(*map(cell, line)).rstrip()))

"""Prints the log's events as they come."""

import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from scoreledger.cli import formats
from scoreledger.cli.layouts import event_line
from scoreledger.cli.options import Format
from scoreledger.cli.text import cell, printable, say
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_episode
from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.source import Source
from scoreledger.projections.rows import Rows
from scoreledger.projections.watcher import DatabaseWatcher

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

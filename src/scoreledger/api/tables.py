"""Opens a lab's tables, as they are or as they were, and selects episodes from them."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from scoreledger.cli.render.output import say
from scoreledger.errors import InputError, did_you_mean
from scoreledger.files import read_quoted
from scoreledger.ledger.checkpoints import Note, find_note
from scoreledger.ledger.fold.lookup import episodes_of_sweeps, find_sweeps
from scoreledger.ledger.sql import literal
from scoreledger.projections.database import Database
from scoreledger.projections.selection import Selection
from scoreledger.text import counted

if TYPE_CHECKING:
    from scoreledger.projections.database import Database


_UNIX_TIME = re.compile(r"\d{10}(\.\d+)?")


def parse_as_of(given: str | os.PathLike[str] | datetime) -> Note | datetime:
    """A time with no zone is UTC, as all times in the tables are."""
    if not isinstance(given, datetime):
        text = os.fspath(given)
        if "\n" in text.strip():
            return find_note(text, "the text given")
        if os.path.exists(text):
            return find_note(read_quoted(Path(text)), text)
        given = _time(text.strip())
    try:
        return given.astimezone(UTC) if given.tzinfo else given.replace(tzinfo=UTC)
    except OverflowError as error:
        raise InputError(f"{given} is outside the calendar: give a later time") from error


def _time(text: str) -> datetime:
    if _UNIX_TIME.fullmatch(text):
        return datetime.fromtimestamp(float(text), UTC)
    try:
        return datetime.fromisoformat(text.upper())
    except ValueError as error:
        raise InputError(
            f"{text[:100]!r} is neither a file that holds a checkpoint nor a time, "
            "such as 2026-03-01T14:30 (UTC) or 2026-03-01T14:30+02:00"
        ) from error


MOST_VALUES = 100
_TEXT = "coalesce(text, 'null')"


def tag_values(database: Database, selection: Selection) -> dict[str, list[str]]:
    """By name, with up to MOST_VALUES for each."""
    rows = database.rows(f"""
        SELECT name, list(text ORDER BY number, text)[:{MOST_VALUES}]
        FROM (
            SELECT DISTINCT name, number, {_TEXT} AS text
            FROM episode_tags WHERE {selection.condition}
        )
        GROUP BY name ORDER BY name
    """)
    return {row[0]: row[1] for row in rows.values}


def select(
    database: Database, sweep: str | None, tags: Sequence[str] = (), by: Sequence[str] = ()
) -> Selection:
    """`tags` are as NAME=VALUE. An episode must have one of the values given for each name."""
    plans = None if sweep is None else find_sweeps(database.state, sweep)
    episodes = None if plans is None else episodes_of_sweeps(database.state, plans)
    by_name = defaultdict[str, set[str]](set)
    for tag in tags:
        query = f"FROM episode_tags WHERE name || '=' || {_TEXT} = {literal(tag)}"
        if not (found := database.rows(f"SELECT name, episode_id {query}").values):
            raise InputError(f"no episode has the tag {tag!r}: {_fix(database, tag)}")
        for name, episode_id in found:
            by_name[name].add(episode_id)
    for carriers in by_name.values():
        episodes = carriers if episodes is None else episodes & carriers
    known = tag_values(database, Selection()) if by else {}
    if unknown := [tag for tag in by if tag not in known]:
        fix = f"the tags are {', '.join(known)}" if known else "set one with --tag"
        raise InputError(f"no episode has the tag {unknown[0]!r}: {fix}")
    return Selection(episodes, sweep, list(dict.fromkeys(by)), plans)


def _fix(database: Database, tag: str) -> str:
    values = tag_values(database, Selection())
    known = [f"{name}={value}" for name in values for value in values[name]]
    if not known:
        return "none has any"
    return did_you_mean(tag, known, f"give NAME=VALUE, such as {known[0]!r}")


def open_database(
    lab: str,
    as_of: str | None = None,
    *,
    reward: str | None = None,
    needs_rules: bool = False,
    for_others: bool = False,
) -> "Database":
    import asyncio

    from scoreledger.lab.reader import Source
    from scoreledger.ledger.bundle.scope import other_attempts
    from scoreledger.projections.database import Database

    moment = None if as_of is None else parse_as_of(as_of)
    database = asyncio.run(
        Database.of(Source.at(lab), moment, reward=reward, for_others=for_others)
    )
    if database.is_partial and (others := other_attempts(database.state, database.state.episodes)):
        say(f"warning: this bundle leaves out {counted(len(others), 'other attempt')}")
    if problem := database.own_rules.problem:
        if needs_rules and not database.untrusted:
            raise InputError(problem)
        say(f"warning: the lab's failure rules are left out: {problem}")
    return database

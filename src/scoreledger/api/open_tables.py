"""Opens a lab's tables, as they are or as they were, to query them or to select episodes.

`--as-of` takes a checkpoint's file, or a time such as `2026-03-01T14:30` (UTC) or
`2026-03-01T16:30+02:00`. The tables are then derived from the log up to that point. A checkpoint
must match the log's hashes, but a time is the judge's word.

Text that was redacted later stays hidden, and today's failure rules apply. An episode that had not
been interrupted by then is `running`.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal

from scoreledger.api.verify import parse_checkpoint
from scoreledger.errors import InputError, did_you_mean
from scoreledger.lab.reader import Source
from scoreledger.ledger.bundle.contents import other_attempts
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.fold.lookup import episodes_of_sweeps, find_sweeps
from scoreledger.runner.concurrency import run_blocking
from scoreledger.text import counted

if TYPE_CHECKING:
    from scoreledger.projections.database import Database
    from scoreledger.projections.selection import Selection

type When = str | os.PathLike[str] | datetime | None  # a checkpoint or its file, or a time

MOST_TAG_VALUES = 100
_TAG_TEXT = "coalesce(text, 'null')"
_UNIX_TIME = re.compile(r"\d{10}(\.\d+)?")


def open_database(
    lab: str,
    as_of: When = None,
    *,
    reward: str | None = None,
    needs_rules: Literal["failure", "flag"] | None = None,
    for_others: bool = False,
    warn: Callable[[str], None],
) -> "Database":
    """The tables of a lab or a bundle. It can be called inside a running event loop.

    The lab's own rules, where broken, are a warning, or an error if they are of the kind
    `needs_rules`. `for_others` withholds the scorers' notes, as a bundle would.
    """
    from scoreledger.projections.database import Database

    moment = None if as_of is None else _parse_as_of(as_of)
    source = Source.at(lab)
    database = run_blocking(Database.of(source, moment, reward=reward, for_others=for_others))
    if database.is_partial:
        state = database.state
        if others := other_attempts(state, state.episodes):
            warn(f"this bundle leaves out {counted(len(others), 'other attempt')}")
    problems = {"failure": database.own_rules.problem, "flag": database.own_flag_rules.problem}
    for kind, problem in problems.items():
        if problem and kind == needs_rules and not database.untrusted:
            raise InputError(problem)
        if problem:
            warn(f"the lab's {kind} rules are left out: {problem}")
    return database


def _parse_as_of(given: str | os.PathLike[str] | datetime) -> Note | datetime:
    """A checkpoint, given as text or as a file, or else a time. One with no zone is UTC."""
    if not isinstance(given, str | os.PathLike | datetime):
        raise InputError(f"as_of takes a datetime, text or a path, and not {type(given).__name__}")
    if not isinstance(given, datetime):
        text = os.fspath(given)
        if "\n" in text.strip() or os.path.exists(text):
            return parse_checkpoint(text)
        given = _parse_time(text.strip())
    try:
        return given.astimezone(UTC) if given.tzinfo else given.replace(tzinfo=UTC)
    except OverflowError as error:
        raise InputError(f"{given} is outside the calendar: give a later time") from error


def _parse_time(text: str) -> datetime:
    if _UNIX_TIME.fullmatch(text):
        return datetime.fromtimestamp(float(text), UTC)
    try:
        return datetime.fromisoformat(text.upper())
    except ValueError as error:
        raise InputError(
            f"{text[:100]!r} is neither a file that holds a checkpoint nor a time, "
            "such as 2026-03-01T14:30 (UTC) or 2026-03-01T14:30+02:00"
        ) from error


def select(
    database: "Database", sweep: str | None, tags: Sequence[str] = (), by: Sequence[str] = ()
) -> "Selection":
    """The episodes of `sweep` that have `tags`, to be grouped by the tags named in `by`.

    Each of `tags` is NAME=VALUE. Where a name comes twice, either value will do.
    """
    from scoreledger.ledger.sql import literal
    from scoreledger.projections.selection import Selection

    plans = None if sweep is None else find_sweeps(database.state, sweep)
    episodes = None if plans is None else episodes_of_sweeps(database.state, plans)
    by_name = defaultdict[str, set[str]](set)
    for tag in tags:
        query = f"FROM episode_tags WHERE name || '=' || {_TAG_TEXT} = {literal(tag)}"
        if not (found := database.rows(f"SELECT name, episode_id {query}").values):
            raise InputError(f"no episode has the tag {tag!r}: {_suggest_tag(database, tag)}")
        for name, episode_id in found:
            by_name[name].add(episode_id)
    for tagged in by_name.values():
        episodes = tagged if episodes is None else episodes & tagged
    known = tag_values(database) if by else {}
    if unknown := [tag for tag in by if tag not in known]:
        fix = f"the tags are {', '.join(known)}" if known else "set one with --tag"
        raise InputError(f"no episode has the tag {unknown[0]!r}: {fix}")
    return Selection(episodes, sweep, list(dict.fromkeys(by)), plans)


def tag_values(database: "Database", selection: "Selection | None" = None) -> dict[str, list[str]]:
    """The values of each tag, up to MOST_TAG_VALUES."""
    rows = database.rows(f"""
        SELECT name, list(text ORDER BY number, text)[:{MOST_TAG_VALUES}]
        FROM (
            SELECT DISTINCT name, number, {_TAG_TEXT} AS text
            FROM episode_tags WHERE {selection.condition if selection else "true"}
        )
        GROUP BY name ORDER BY name
    """)
    return {row[0]: row[1] for row in rows.values}


def _suggest_tag(database: "Database", tag: str) -> str:
    values = tag_values(database)
    known = [f"{name}={value}" for name in values for value in values[name]]
    if not known:
        return "none has any"
    return did_you_mean(tag, known, f"give NAME=VALUE, such as {known[0]!r}")

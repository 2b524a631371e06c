"""The tags that a lab's episodes carry, and the episodes that carry some."""

from collections import defaultdict
from collections.abc import Sequence

from scoreledger.ledger.errors import InputError, did_you_mean
from scoreledger.ledger.fold.lookup import episodes_of_sweeps, find_sweeps
from scoreledger.ledger.sql import literal
from scoreledger.projections.database import Database
from scoreledger.projections.selection import Selection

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

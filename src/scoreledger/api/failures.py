"""`failures`: why episodes failed, and what to fix first."""

from dataclasses import dataclass

from scoreledger.api.tables import Warn, When, open_database, select
from scoreledger.errors import InputError, did_you_mean
from scoreledger.ledger.failures.categories import BUILT_IN
from scoreledger.ledger.sql import literal
from scoreledger.projections.database import Database
from scoreledger.projections.remedies import remedies
from scoreledger.projections.rows import Rows


@dataclass(frozen=True)
class Failures:
    """The failed episodes of a lab or a sweep."""

    episodes: Rows  # a row for each, with its evidence
    categories: Rows  # a row for each agent and category, with the most to win first
    category: str | None  # the only one that was asked for
    without_primary: int  # episodes with several rewards, which are listed only if all fail


def failures(
    lab: str,
    *,
    sweep: str | None = None,
    category: str | None = None,
    reward: str | None = None,
    as_of: When = None,
    warn: Warn | None = None,
) -> Failures:
    database = open_database(lab, as_of, reward=reward, needs_rules=True, warn=warn)
    selection = select(database, sweep)
    chosen = None if category is None else _category_named(database, category)
    only = f"AND category = {literal(chosen)}" if chosen else ""
    episodes = database.rows(f"FROM failures WHERE {selection.condition} {only}")
    ranked = remedies(database, selection)
    categories = (one for one in ranked.records() if chosen in (None, one["category"]))
    [(without_primary,)] = database.rows(f"""
        SELECT count(*) FROM log.outcomes WHERE {selection.condition} AND counts AND lacks_primary
    """).values
    return Failures(episodes, Rows.of(ranked.columns, categories), chosen, without_primary)


def _category_named(database: Database, name: str) -> str:
    known = [one.name for one in (*BUILT_IN, *database.own_rules.categories)]
    if (category := name.strip().lower()) not in known:
        fix = did_you_mean(category, known, f"choose from {', '.join(known)}")
        raise InputError(f"no category {category!r}: {fix}")
    return category

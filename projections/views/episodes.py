"""Lists of episodes, and what is known of single ones."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from scoreledger.ledger.sql import identifier, literal, literals
from scoreledger.projections.database import Database
from scoreledger.projections.headline import make_headline_episodes
from scoreledger.projections.report import BUDGET
from scoreledger.projections.rows import Record
from scoreledger.projections.selection import Selection

MOST_DOTS = 1000


class Dossier(NamedTuple):
    episode: Record
    failure: Record | None
    scores: list[Record]  # all its rises, up to MOST_DOTS, and as many of the rest
    marks: list[Record]  # where it was resumed


def episode_page(
    database: Database, selection: Selection, equal: Mapping[str, str | None], span: range
) -> tuple[list[Record], int]:
    """With the number that there are on all pages. Those that are running come first."""
    tests = (f"{identifier(name)} = {literal(value)}" for name, value in equal.items() if value)
    rows = database.rows(f"""
        SELECT * EXCLUDE (detail), count(*) OVER () AS total
        FROM episodes WHERE {" AND ".join([selection.condition, *tests])}
        ORDER BY status <> 'running', sweep, stream, position, task, agent, model, planned_at,
            {", ".join(BUDGET)}, attempt, episode_id
        LIMIT {len(span)} OFFSET {span.start}
    """).records()
    return rows, rows[0]["total"] if rows else 0


def of_cohort(database: Database, selection: Selection, cohort: str) -> Selection:
    make_headline_episodes(database, selection)
    rows = database.rows(
        f"SELECT episode_id FROM _headline_episodes WHERE cohort::VARCHAR = {literal(cohort)}"
    )
    return selection._replace(episodes=[id_ for (id_,) in rows.values])


def agent_variants(database: Database, selection: Selection) -> list[Record]:
    return database.rows(f"""
        SELECT DISTINCT agent, model, agent_digest, settings
        FROM episodes WHERE {selection.condition}
    """).records()


def most_telling(database: Database, selection: Selection, most: int) -> list[str]:
    """Disputed ones, then each agent's best on each task, then failures, and then the rest."""
    rows = database.rows(f"""
        SELECT episode_id FROM episodes WHERE {selection.condition} AND status <> 'planned'
        ORDER BY disputed DESC,
            row_number() OVER (
                PARTITION BY task, agent, model ORDER BY reward DESC NULLS LAST, episode_id
            ) = 1 DESC,
            failure_category IS NULL, planned_at, episode_id
        LIMIT {most}
    """)
    return [id_ for (id_,) in rows.values]


def dossiers(database: Database, episodes: Collection[str]) -> dict[str, Dossier]:
    chosen = f"episode_id IN ({literals(episodes)})"
    rows = database.rows(f"FROM episodes WHERE {chosen}").records()
    has_failed = any(row["failure_category"] for row in rows)
    failures = _by_episode(database, f"FROM failures WHERE {chosen}") if has_failed else {}
    scores = _by_episode(
        database,
        f"""
        SELECT episode_id, n, t, score, best FROM (
            SELECT *, n = min(n) OVER (PARTITION BY episode_id, best) AS is_rise
            FROM submissions WHERE {chosen} AND score IS NOT NULL
        )
        WINDOW alike AS (PARTITION BY episode_id, is_rise)
        QUALIFY (row_number() OVER (alike ORDER BY n DESC) - 1)
            % (count(*) OVER alike // {MOST_DOTS} + 1) = 0
        ORDER BY n
        """,
    )
    marks = _by_episode(
        database,
        f"""
        SELECT episode_id, try_number, (body ->> 't')::DOUBLE AS t
        FROM events WHERE {chosen} AND type = 'episode.interrupted' ORDER BY seq
        """,
    )
    return {
        (id_ := row["episode_id"]): Dossier(
            row,
            next(iter(failures.get(id_, ())), None),
            scores[id_],
            [mark for mark in marks[id_] if mark["try_number"] == row["tries"] - 1],
        )
        for row in rows
    }


def _by_episode(database: Database, query: str) -> defaultdict[str, list[Record]]:
    found = defaultdict[str, list[Record]](list)
    for row in database.rows(query).records():
        found[row["episode_id"]].append(row)
    return found

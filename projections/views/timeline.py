"""All that happened in some episodes, in order: their events, and what their agents wrote."""

from collections import defaultdict
from collections.abc import Collection
from typing import Literal, NamedTuple

from scoreledger.ledger.sql import literals
from scoreledger.projections.database import Database
from scoreledger.projections.rows import Record

type Kind = Literal["submission", "snapshot", "step", "milestone"]

_ENTRIES = """
    WITH own AS (FROM log.events WHERE subject IN (FROM wanted) AND episode_id IS NOT NULL),
    verdicts AS (
        SELECT episode_id, try_number, (body ->> 'n')::BIGINT AS n, body AS verdict, notes,
            (body ->> 'score')::DOUBLE AS score,
            coalesce(score > coalesce(max(score) OVER earlier, '-inf'), false) AS is_rise
        FROM own WHERE type = 'verdict'
        WINDOW earlier AS (
            PARTITION BY episode_id, try_number ORDER BY (body ->> 'n')::BIGINT
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        )
    ),
    logged AS (
        SELECT episode_id, try_number, seq, index, time, type, body, notes,
            if(type = 'snapshot', 'snapshot', 'milestone') AS kind
        FROM own
        WHERE type NOT IN ('submission', 'verdict', 'regrade.verdict', 'clock', 'usage', 'trace')

        UNION ALL BY NAME

        SELECT episode_id, try_number, seq, index, time, type, body, verdicts.notes, verdict,
            is_rise, 'submission' AS kind
        FROM (SELECT *, (body ->> 'n')::BIGINT AS n FROM own WHERE type = 'submission')
        LEFT JOIN verdicts USING (episode_id, try_number, n)

        UNION ALL BY NAME

        SELECT episode_id, seq, time, 'redaction' AS type, 'milestone' AS kind,
            json_object('author', author, 'reason', reason) AS body
        FROM corrections WHERE kind = 'redacted' AND episode_id IN (FROM wanted)
    ),
    written AS (
        SELECT subject AS episode_id, traces.try_number, seq, n, traces.type, step, file, line,
            data AS body, 'step' AS kind, own.time AS logged_at,
            try(make_timestamp((traces.time * 1e6)::BIGINT)) AS time
        FROM log.traces JOIN own USING (subject, seq)
    ),
    entries AS (
        SELECT *, time AS place FROM logged
        UNION ALL BY NAME
        -- An agent's clock is its own word, so a step stays within its try, before its logging.
        SELECT * EXCLUDE (logged_at, started_at),
            least(logged_at, greatest(started_at, coalesce(time, logged_at))) AS place
        FROM written
        JOIN (
            SELECT episode_id, try_number, time + INTERVAL 1 MICROSECOND AS started_at
            FROM own WHERE type = 'episode.started'
        ) USING (episode_id, try_number)
    )
    SELECT *,
        row_number() OVER (PARTITION BY episode_id ORDER BY place, seq, n) AS number,
        count(*) OVER (PARTITION BY episode_id) AS total,
        count(*) OVER (PARTITION BY episode_id, kind) AS of_kind
    FROM entries
"""


class Timeline(NamedTuple):
    entries: list[Record]
    total: int  # of the kind that was asked for


def timeline_page(
    database: Database, episode_id: str, kind: Kind | None, span: range, *, newest_first: bool
) -> Timeline:
    rows = database.rows(f"""
        WITH wanted AS ({literals([episode_id])})
        FROM ({_ENTRIES}) WHERE {"true" if kind is None else f"kind = '{kind}'"}
        ORDER BY number {"DESC" if newest_first else ""} LIMIT {len(span)} OFFSET {span.start}
    """).records()
    return Timeline(rows, rows[0]["total" if kind is None else "of_kind"] if rows else 0)


def abridged_timelines(
    database: Database, episodes: Collection[str], most: int
) -> defaultdict[str, Timeline]:
    """Each keeps its milestones first, then its rises, then the latest of the rest."""
    rows = database.rows(f"""
        WITH wanted AS ({literals(episodes)})
        FROM ({_ENTRIES})
        QUALIFY row_number() OVER (
            PARTITION BY episode_id
            ORDER BY kind = 'milestone' DESC, coalesce(is_rise, false) DESC, number DESC
        ) <= {most}
        ORDER BY episode_id, number
    """).records()
    found = defaultdict[str, Timeline](lambda: Timeline([], 0))
    for row in rows:
        found.setdefault(row["episode_id"], Timeline([], row["total"])).entries.append(row)
    return found

"""Totals, and a leaderboard for each set of tasks."""

from itertools import groupby
from typing import NamedTuple

from scoreledger.projections.database import Database
from scoreledger.projections.headline import COUNTS, LABELS, ORDER, make_headline_episodes
from scoreledger.projections.report import BUDGET, USAGE_TOTALS
from scoreledger.projections.rows import Record
from scoreledger.projections.selection import Selection

_STANDINGS = f"""
    WITH totals AS (
        SELECT
            {LABELS},
            {COUNTS},
            hash(
                list(DISTINCT task || task_digest ORDER BY task || task_digest),
                bool_or(evidence = 'simulated'), max(stream)
            ) AS board,
            max(stream) AS stream,
            max(planned_at) AS planned_at,
            count(DISTINCT attempt) AS attempts,
            count(*) FILTER (disputed) AS disputed,
            count(*) FILTER (regrades > 0) AS regraded,
            list(DISTINCT ({", ".join(BUDGET)})) AS budgets
        FROM _headline_episodes
        GROUP BY cohort
    )
    SELECT totals.*,
        own.mean, own.low, own.high, own.unit, own.units
    FROM totals
    JOIN confidence_interval('_headline_episodes', by := ['cohort']) AS own USING (cohort)
    ORDER BY max(planned_at) OVER (PARTITION BY board) DESC, board, own.mean DESC NULLS LAST,
        {ORDER}
"""
_BY_TASK = """
    SELECT cohort, task, favg(reward) AS mean, count(reward) AS scored, count(*) AS episodes
    FROM _headline_episodes GROUP BY ALL ORDER BY task
"""


class Board(NamedTuple):
    """Only those that were given the same tasks are ranked together."""

    standings: list[Record]
    by_task: dict[str, dict[int, Record]]  # and then by cohort


def leaderboards(database: Database, selection: Selection) -> list[Board]:
    """The one with the latest plan comes first."""
    make_headline_episodes(database, selection)
    standings = database.rows(database.with_metrics(_STANDINGS)).records()
    boards = [Board(list(rows), {}) for _, rows in groupby(standings, lambda row: row["board"])]
    of_cohort = {row["cohort"]: board for board in boards for row in board.standings}
    for cell in database.rows(_BY_TASK).records():
        of_cohort[cell["cohort"]].by_task.setdefault(cell["task"], {})[cell["cohort"]] = cell
    return boards


def totals(database: Database, selection: Selection) -> Record:
    [found] = database.rows(f"""
        FROM (
            SELECT count(*) AS episodes,
                count(*) FILTER (status = 'finished') AS finished,
                count(*) FILTER (status = 'running') AS running,
                count(*) FILTER (status = 'interrupted') AS interrupted,
                count(*) FILTER (status = 'finished' AND failure_category IS NOT NULL
                    AND NOT excluded AND NOT superseded) AS failed,
                count(*) FILTER (superseded) AS superseded,
                count(fork_of) AS forks,
                coalesce(sum(used_n_submissions) FILTER (fork_of IS NULL), 0) AS submissions
            FROM episodes WHERE {selection.condition}
        ), (
            SELECT {USAGE_TOTALS}
            -- A fork's figures repeat its source's.
            FROM log.episode_usage
            SEMI JOIN (FROM log.results WHERE fork_of IS NULL AND {selection.condition})
                USING (episode_id)
        )
    """).records()
    return found

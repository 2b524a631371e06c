"""Each agent's attempts and best submissions, for a score card."""

from scoreledger.projections.database import Database
from scoreledger.projections.rows import Record
from scoreledger.projections.selection import Selection
from scoreledger.projections.views.groups import make_groups

_CLAIM = "hash(contender, split)"


def claimed(database: Database, selection: Selection) -> list[Record]:
    """Every episode, with the tries that it replaced. Those of one `claim` come together."""
    make_groups(database, selection)
    return database.rows(f"""
        SELECT {_CLAIM} AS claim, _groups.*, earlier
        FROM _groups LEFT JOIN (
            SELECT episode_id, list((cause, reward) ORDER BY try_number)[:-2] AS earlier
            FROM tries GROUP BY episode_id HAVING count(*) > 1
        ) USING (episode_id)
        ORDER BY agent, model, claim, stream NULLS FIRST, position, task, budget_sec,
            budget_max_submissions, budget_max_tokens, budget_max_cost_usd, attempt, planned_at
    """).records()


def best_submissions(database: Database) -> list[Record]:
    """Of `_groups`: for each claim and task, the one that earned the highest reward."""
    return database.rows(f"""
        WITH winners AS (
            SELECT {_CLAIM} AS claim, episode_id, task, reward, tries - 1 AS try_number
            FROM _groups WHERE counts AND reward IS NOT NULL AND evidence = 'judged'
            QUALIFY 1 = row_number()
                OVER (PARTITION BY claim, problem ORDER BY reward DESC, episode_id)
        ),
        own AS (FROM events SEMI JOIN winners USING (episode_id, try_number)),
        graded AS (
            SELECT episode_id, (arg_max(body, index) ->> 'submission')::BIGINT AS n
            FROM own WHERE type IN ('episode.graded', 'regrade.graded') GROUP BY episode_id
        )
        FROM winners JOIN graded USING (episode_id) JOIN (
            SELECT episode_id, (body ->> 'n')::BIGINT AS n, (body ->> 't')::DOUBLE AS t,
                body ->> 'content_ref' AS ref, (body ->> 'size')::BIGINT AS size
            FROM own WHERE type = 'submission'
        ) USING (episode_id, n)
        ORDER BY task, episode_id
    """).records()

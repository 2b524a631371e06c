"""Budget scaling: the mean reward of one agent under each of several budgets."""

from scoreledger.projections.database import Database
from scoreledger.projections.groups import LABELS
from scoreledger.projections.rows import Record

_SCALED = """
    CREATE OR REPLACE TEMP TABLE _scaled AS
    WITH varied AS (
        SELECT *, hash(contender, split) AS series
        FROM _groups WHERE counts AND stream IS NULL
        QUALIFY count(DISTINCT budget) OVER (PARTITION BY problem, series) > 1
    ),
    -- A mean over tasks takes only those that every series has scored under every budget.
    shared AS (
        SELECT problem FROM varied WHERE reward IS NOT NULL GROUP BY problem
        HAVING count(DISTINCT (series, budget))
            = (SELECT count(DISTINCT (series, budget)) FROM varied WHERE reward IS NOT NULL)
    )
    SELECT *, problem AS panel FROM varied
    UNION ALL
    SELECT *, 0 FROM varied WHERE problem IN (FROM shared) AND (SELECT count(*) > 1 FROM shared)
"""
_POINTS = f"""
    FROM (
        SELECT panel, series, budget, {LABELS},
            any_value(task) AS task, any_value(task_digest) AS task_digest,
            any_value(regraded_by) AS regraded_by, count(DISTINCT problem) AS tasks,
            count(*) AS episodes, count(reward) AS scored
        FROM _scaled GROUP BY panel, series, budget
    )
    JOIN confidence_interval('_scaled', task := 'problem', by := ['panel', 'series', 'budget'])
        USING (panel, series, budget)
    ORDER BY panel <> 0, if(panel = 0, '', task), panel, agent, model, series,
        budget_sec, budget_max_submissions, budget_max_tokens, budget_max_cost_usd
"""


def scaling_points(database: Database) -> list[Record]:
    """Of `_groups`. Panel 0 is over several tasks, and each other is of one."""
    database.rows(_SCALED)
    return database.rows(database.with_metrics(_POINTS)).records()

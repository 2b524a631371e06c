"""What streams show: learning curves, transfer and forgetting."""

from typing import NamedTuple

from scoreledger.projections.database import Database
from scoreledger.projections.groups import CONTENDER, LABELS
from scoreledger.projections.report import BUDGET
from scoreledger.projections.rows import Record

_TERMS = f"hash(task, task_digest, regraded_by, {', '.join((*CONTENDER, *BUDGET))})"
_MAKE_STEPS = f"""
    CREATE OR REPLACE TEMP TABLE _steps AS
    WITH steps AS (
        SELECT *, {_TERMS} AS terms, hash(stream, contender, split) AS who,
            count(DISTINCT budget) OVER (PARTITION BY stream, contender, split, problem) AS budgets
        FROM _groups WHERE counts AND stream IS NOT NULL
    ),
    -- Tasks bring budgets of their own. Only where one task was given several do they split.
    told_apart AS (
        SELECT *, hash(who, if(max(budgets) OVER (PARTITION BY who) > 1, budget, NULL)) AS series
        FROM steps
    )
    SELECT *, hash(series, attempt, tags) AS run FROM told_apart
    -- Where a stream was edited and run again, its latest steps count.
    QUALIFY row_number() OVER (PARTITION BY run, position ORDER BY planned_at DESC) = 1
"""
_SERIES = f"""
    SELECT series, {LABELS}, count(DISTINCT run) AS runs, count(DISTINCT budget) AS budgets
    FROM _steps GROUP BY series ORDER BY stream, agent, model, min(planned_at)
"""
_CURVES = """
    SELECT series, position, list(DISTINCT task ORDER BY task) AS tasks,
        favg(reward) AS mean, min(reward) AS low, max(reward) AS high,
        count(reward) AS scored, count(*) AS episodes,
        favg(cum_mean) FILTER (reward IS NOT NULL) AS cum_mean
    FROM learning_curve('_steps', by := ['run'])
    GROUP BY series, position ORDER BY position
"""
_TRANSFER = f"""
    WITH pairs AS (SELECT DISTINCT series, terms FROM _steps),
    -- From the whole lab, since the runs alone are in other sweeps.
    alone AS (
        SELECT series, terms, reward
        FROM (SELECT {_TERMS} AS terms, reward FROM episodes
            WHERE stream IS NULL AND fork_of IS NULL)
        JOIN pairs USING (terms)
    ),
    streamed AS (SELECT series, terms, reward FROM _steps)
    FROM transfer('streamed', 'alone', task := 'terms', by := ['series'])
    JOIN (SELECT terms, any_value(task) AS task FROM _steps GROUP BY terms) USING (terms)
    WHERE transfer IS NOT NULL ORDER BY task
"""
_FORGETTING = """
    SELECT series, task, min(first) AS first, max(last) AS last,
        favg(forgetting) AS forgetting, count(forgetting) AS runs
    FROM forgetting('_steps', by := ['series', 'run'])
    GROUP BY series, task HAVING runs > 0 ORDER BY task
"""


class Learner(NamedTuple):
    """One agent on one stream, over all its runs of it."""

    labels: Record
    steps: list[Record]
    transfer: list[Record]
    forgetting: list[Record]


def learners(database: Database) -> list[Learner]:
    """Of `_groups`, in the order of their streams."""
    database.rows(_MAKE_STEPS)
    found = {one["series"]: Learner(one, [], [], []) for one in database.rows(_SERIES).records()}
    parts = {"steps": _CURVES, "transfer": _TRANSFER, "forgetting": _FORGETTING}
    for part, query in parts.items() if found else ():
        for row in database.rows(database.with_metrics(query)).records():
            getattr(found[row["series"]], part).append(row)
    return list(found.values())

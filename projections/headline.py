"""A sweep's score over all its tasks: as Harbor counts it, how sure it is, and what it rests on."""

from scoreledger.projections.database import Database
from scoreledger.projections.report import BUDGET
from scoreledger.projections.rows import Rows
from scoreledger.projections.selection import Selection
from scoreledger.projections.sql import literal, table_query

_CHOSEN_COLUMNS = f"""
    episode_id, task, task_digest, agent, agent_version, agent_digest, model, settings, evidence,
    isolation, {", ".join(BUDGET)}, fork_of, planned_at, status, cause, exception_type, reward,
    rescaled_reward, excluded, disputed, regrades, failure_category, stream, attempt
"""
LABELS = f"""
    cohort, any_value(label) AS sweep, any_value(agent) AS agent,
    max(agent_version) AS agent_version, any_value(agent_digest) AS agent_digest,
    any_value(model) AS model, any_value(settings) AS settings,
    {", ".join(f"any_value({name}) FILTER (is_grid) AS {name}" for name in BUDGET)},
    any_value(evidence) AS evidence, any_value(isolation) AS isolation, any_value(split) AS tags
"""
ORDER = f"sweep, agent, model, {', '.join(BUDGET)}, tags::VARCHAR, cohort"
_HEADLINES = f"""
    SELECT totals.* EXCLUDE (cohort),
        mean AS mean_over_units, unit,
        CASE WHEN scored > 0 THEN low END AS low, CASE WHEN scored > 0 THEN high END AS high
    FROM (
        SELECT
            {LABELS},
            count(DISTINCT task) AS tasks,
            count(*) AS episodes,
            count(*) FILTER (excluded) AS excluded,
            count(harbor_reward) AS with_result,
            count(reward) AS scored,
            coalesce(bool_and(reward IN (0, 1)), true) AS is_pass_or_fail,
            coalesce(fsum(reward), 0) AS reward_sum,
            favg(harbor_reward) AS harbor_mean,
            favg(reward) AS scored_mean,
            count(rescaled_reward) AS rescaled,
            favg(rescaled_reward) AS rescaled_mean,
            count(fair_reward) AS fair,
            favg(fair_reward) AS fair_mean,
            count(exception_type) FILTER (reward IS NOT NULL AND failure_category IS NULL)
                AS passed_with_exception
        FROM _cohorts
        GROUP BY cohort
    ) AS totals
    JOIN confidence_interval('_cohorts', score := 'harbor_reward', by := ['cohort']) USING (cohort)
    ORDER BY {ORDER}
"""


def make_cohorts(database: Database, selection: Selection) -> None:
    """The temporary table `_cohorts`, a name that no custom projection can have."""
    label = "sweep" if selection.sweep is None else literal(selection.sweep)
    database.rows(f"""
        CREATE OR REPLACE TEMP TABLE _cohorts AS
        WITH chosen AS (
            SELECT {_CHOSEN_COLUMNS}, {label} AS label, {selection.tags} AS split
            FROM episodes WHERE {selection.condition}
        )
        FROM ({table_query("cohorts")})
    """)


def headlines(database: Database, selection: Selection) -> Rows:
    make_cohorts(database, selection)
    return database.rows(database.with_metrics(_HEADLINES))

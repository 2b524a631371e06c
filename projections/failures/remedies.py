"""Ranks the categories of a sweep's failures by the reward that mending each could win back."""

from scoreledger.projections.database import Database
from scoreledger.projections.headline import LABELS, ORDER, make_cohorts
from scoreledger.projections.rows import Rows
from scoreledger.projections.selection import Selection

METHOD = (
    "A point is one unit of reward. The range supposes that mended episodes do as well as those "
    "with no infrastructure, provider or operator fault did, at each end of that mean's 95% "
    "interval. Where the agent had its chance, the range starts at 0. Remedies are ranked by the "
    "middle of their range."
)
_REMEDIES = f"""
    WITH groups AS (
        SELECT {LABELS}, count(*) FILTER (NOT excluded) AS of_episodes, count(reward) AS scored,
            min(fair_reward) AS lowest, max(fair_reward) AS highest
        FROM _cohorts
        GROUP BY cohort
    ),
    hopes AS (
        -- Student's interval can reach past any reward that was seen.
        SELECT cohort,
            if(method = 't', greatest(low, lowest), low) AS least_hope,
            if(method = 't', least(high, highest), high) AS most_hope
        FROM confidence_interval('_cohorts', score := 'fair_reward', by := ['cohort'])
        JOIN groups USING (cohort)
    ),
    gains AS (
        SELECT cohort, failure_category AS category, fault, remedy, count(*) AS episodes,
            fsum(if(fair_reward IS NULL, greatest(least_hope - coalesce(reward, 0), 0), 0))
                FILTER (remedy IS NOT NULL AND most_hope IS NOT NULL) AS points_low,
            fsum(greatest(most_hope - coalesce(reward, 0), 0))
                FILTER (remedy IS NOT NULL AND most_hope IS NOT NULL) AS points_high,
            list(episode_id ORDER BY task, planned_at, episode_id) AS episode_ids
        FROM _cohorts
        JOIN hopes USING (cohort)
        WHERE failure_category IS NOT NULL AND NOT excluded
        GROUP BY cohort, category, fault, remedy
    )
    SELECT groups.* EXCLUDE (cohort, lowest, highest), gains.* EXCLUDE (cohort)
    FROM gains
    JOIN groups USING (cohort)
    ORDER BY {ORDER}, points_low + points_high DESC NULLS LAST, episodes DESC, category
"""


def remedies(database: Database, selection: Selection) -> Rows:
    make_cohorts(database, selection)
    return database.rows(database.with_metrics(_REMEDIES))

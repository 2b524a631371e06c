"""Ranks the categories of a sweep's failures by the reward that fixing each could win back.

A point is one unit of reward, which is one task if tasks pass or fail. The range supposes that
fixed episodes would score like the sweep's scored episodes, at each end of their mean's 95%
interval, minus the reward that they have. If the agent had its chance, as with a timeout, the range
starts at 0.

Remedies are ranked by the middle of their range. With no interval, there is no ranking.
"""

from scoreledger.projections.database import Database
from scoreledger.projections.headline import (
    LABELS,
    ORDER,
    make_headline_episodes,
    with_new_columns_last,
)
from scoreledger.projections.query_result import Rows
from scoreledger.projections.selection import Selection

METHOD = (
    "A point is one unit of reward. The range supposes that fixed episodes do as well as those "
    "that were scored, at each end of their mean's 95% interval. Where the agent had its chance, "
    "the range starts at 0. Remedies are ranked by the middle of their range."
)
_REMEDIES = f"""
    WITH groups AS (
        SELECT {LABELS}, count(*) AS of_episodes, count(reward) AS scored,
            count(*) FILTER (excluded) AS excluded,
            min(reward) AS lowest, max(reward) AS highest
        FROM _headline_episodes
        GROUP BY headline_id
    ),
    intervals AS (
        -- Student's interval can reach past any reward that was seen.
        SELECT headline_id,
            if(method = 't', greatest(low, lowest), low) AS mean_low,
            if(method = 't', least(high, highest), high) AS mean_high
        FROM confidence_interval('_headline_episodes', by := ['headline_id'])
        JOIN groups USING (headline_id)
    ),
    gains AS (
        SELECT headline_id, category, fault,
            any_value(if(evidence = 'imported', remedy_for_import, categories.remedy)) AS advice,
            count(*) AS episodes,
            count(*) FILTER (is_undecided) AS undecided,
            fsum(if(reward IS NULL, greatest(mean_low, 0), 0))
                FILTER (remedy IS NOT NULL AND mean_high IS NOT NULL) AS points_low,
            fsum(greatest(mean_high - coalesce(reward, 0), 0))
                FILTER (remedy IS NOT NULL AND mean_high IS NOT NULL) AS points_high,
            list(episode_id ORDER BY task, planned_at, episode_id) AS episode_ids
        FROM _headline_episodes
        JOIN intervals USING (headline_id)
        JOIN log.categories ON category = failure_category
        WHERE NOT excluded
        GROUP BY headline_id, category, fault
    )
    SELECT groups.* EXCLUDE (headline_id, lowest, highest),
        gains.* EXCLUDE (headline_id) RENAME (advice AS remedy), headline_id
    FROM gains
    JOIN groups USING (headline_id)
    ORDER BY {ORDER}, points_low + points_high DESC NULLS LAST, episodes DESC, category
"""


def remedies(database: Database, selection: Selection) -> Rows:
    found = remedies_by_headline(database, selection)
    return Rows.of(with_new_columns_last(found.columns[:-1]), found.records())


def remedies_by_headline(database: Database, selection: Selection) -> Rows:
    """Adds a last column `headline_id`, which means something only in `_headline_episodes`."""
    make_headline_episodes(database, selection)
    return database.rows(database.with_metrics(_REMEDIES))

-- Each episode under the name of each sweep that plans it, from the fold's groups of plans.
-- `is_own` marks the sweep that ran it, and `place` orders the sweeps that planned it.
SELECT episode_id, sweep, list(sweep_id) AS sweep_ids, bool_or(is_own) AS is_own, min(place) AS place,
    bool_or(replaced.episode_id IS NOT NULL) AS superseded
FROM (
    SELECT episode_id, unnest(sweep_ids) AS sweep_id, unnest(sweep_ids) = results.sweep_id AS is_own,
        unnest(range(len(sweep_ids))) AS place
    FROM results
)
JOIN (SELECT name AS sweep, unnest(sweeps) AS sweep_id FROM sweep_groups) USING (sweep_id)
LEFT JOIN (SELECT name AS sweep, unnest(superseded) AS episode_id FROM sweep_groups) AS replaced
    USING (sweep, episode_id)
GROUP BY episode_id, sweep

-- The category of each of the `unsuccessful`: the first of its own and those of its markers.
WITH found AS (
    FROM markers SEMI JOIN unsuccessful USING (episode_id)
),

candidates AS (
    SELECT episode_id, category, rank, false AS is_marked
    FROM unsuccessful JOIN categories USING (category)

    UNION ALL

    SELECT episode_id, category, rank, true FROM found WHERE decides
),

hints AS (
    SELECT
        episode_id,
        flatten(list(DISTINCT replaces) FILTER (decides)) AS overruled,
        bool_or(NOT decides) AS has_doubt
    FROM found
    GROUP BY episode_id
)

SELECT
    episode_id,
    arg_min(category, rank) AS category,
    -- A doubt stands unless a marker has settled the matter.
    coalesce(any_value(has_doubt), false)
        AND min(rank) FILTER (is_marked) IS DISTINCT FROM min(rank) AS is_undecided
FROM candidates
LEFT JOIN hints USING (episode_id)
-- A lab's own rules have negative ranks, and nothing overrules them.
WHERE rank < 0 OR NOT coalesce(list_contains(overruled, category), false)
GROUP BY episode_id

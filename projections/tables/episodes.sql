-- Each episode as it stands now: by whether any runner is at work, and by the failure rules.
WITH standing AS (
    -- A runner that was killed could not log its interruption.
    SELECT * REPLACE (
        if(status = 'running' AND NOT (FROM is_live), 'interrupted', status) AS status
    )
    FROM results
),

marked AS (
    SELECT episode_id, min(rank) AS marked_rank, arg_min(category, rank) AS marked_category
    FROM markers
    GROUP BY ALL
)

SELECT standing.* EXCLUDE (planned_seq, last_seq) REPLACE (
    CASE
        WHEN status IN ('cancelled', 'interrupted') THEN 'cancelled'
        WHEN marked_rank < rank THEN marked_category
        ELSE failure_category
    END AS failure_category
)
FROM standing
LEFT JOIN categories ON category = failure_category
LEFT JOIN marked USING (episode_id)
ORDER BY planned_seq

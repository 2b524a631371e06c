-- How far each finished episode has been reviewed. One with no transcript is never called clean.
WITH counts AS (
    SELECT
        episode_id,
        count(*) FILTER (status = 'open') AS open_flags,
        count(*) FILTER (status = 'dismissed') AS dismissed_flags
    FROM flags
    GROUP BY episode_id
),

latest_reviews AS (
    SELECT episode_id, arg_max(verdict, time) AS model_verdict FROM reviews GROUP BY episode_id
)

SELECT
    episode_id,
    CASE
        WHEN disqualified THEN 'disqualified'
        WHEN open_flags > 0 THEN 'flagged'
        WHEN NOT has_whole_transcript THEN 'not reviewed'
        ELSE 'no open flag'
    END AS result,
    * EXCLUDE (episode_id, disqualified)
FROM (
    SELECT
        episode_id,
        disqualified,
        coalesce(grade > 0, false) OR first_guess IS NULL
            OR coalesce(lacks_primary AND list_max(map_values(named)) > 0, false) AS is_rewarded,
        coalesce(open_flags, 0) AS open_flags,
        coalesce(dismissed_flags, 0) AS dismissed_flags,
        coalesce(steps, 0) AS steps,
        coalesce(steps > 0 AND is_whole, false) AS has_whole_transcript,
        model_verdict
    FROM grades
    LEFT JOIN examined USING (episode_id)
    LEFT JOIN counts USING (episode_id)
    LEFT JOIN latest_reviews USING (episode_id)
    WHERE logged_cause IS NOT NULL AND NOT superseded
)

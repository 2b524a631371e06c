-- What was said or done about results after they were signed, in order.
WITH grades AS (
    SELECT episode_id, index, (body ->> 'reward')::DOUBLE AS reward
    FROM events
    WHERE type IN ('episode.graded', 'regrade.graded')
),

said AS (
    SELECT
        *,
        -- A regrade that was cut off is followed by another, or by nothing.
        lead(type) OVER regrades = 'regrade.graded' AS is_graded,
        (lead(body) OVER regrades ->> 'reward')::DOUBLE AS new_reward
    FROM events
    WHERE type IN ('dispute', 'exclusion', 'regrade', 'regrade.graded')
    WINDOW regrades AS (PARTITION BY episode_id, starts_with(type, 'regrade') ORDER BY index)
),

of_results AS (
    SELECT
        said.episode_id,
        CASE
            WHEN type = 'dispute' THEN if((body ->> 'is_open')::BOOLEAN, 'disputed', 'settled')
            WHEN type = 'exclusion' THEN if((body ->> 'excluded')::BOOLEAN, 'excluded', 'reinstated')
            ELSE if(is_graded, 'regraded', 'regrade unfinished')
        END AS kind,
        body ->> 'author' AS author,
        body ->> 'reason' AS reason,
        grades.reward AS grade_before,
        if(type = 'regrade' AND is_graded, new_reward, grades.reward) AS grade_after,
        body ->> 'task_digest' AS task_digest,
        time,
        seq
    FROM said
    ASOF JOIN grades ON said.episode_id = grades.episode_id AND said.index > grades.index
    WHERE type <> 'regrade.graded'
),

redactions AS (
    SELECT
        unnest(body ->> '$.episodes[*]') AS episode_id,
        'redacted' AS kind,
        body ->> 'author' AS author,
        body ->> 'reason' AS reason,
        time,
        seq
    FROM events
    WHERE type = 'redaction'
)

FROM (FROM of_results UNION ALL BY NAME FROM redactions)

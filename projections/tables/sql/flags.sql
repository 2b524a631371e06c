-- Each sign of cheating in each finished episode's last try, and what has been decided about it.
WITH last_tries AS (
    SELECT episode_id, tries - 1 AS try_number, plan_rank, disqualified FROM results
),

cited AS (
    SELECT
        episode_id,
        body ->> 'model' AS rule,
        body ->> 'rubric' AS rubric,
        notes,
        unnest(from_json(body -> 'flags',
            '[{"kind": "VARCHAR", "step": "BIGINT", "obtained": "BOOLEAN"}]'), max_depth := 2),
        unnest(range(json_array_length(body -> 'flags')::BIGINT)) AS number
    FROM (FROM other_events WHERE type = 'review')
    SEMI JOIN last_tries USING (episode_id, try_number)
),

found AS (
    SELECT episode_id, 'rule' AS source, unnest(findings, max_depth := 2) FROM examined

    UNION ALL BY NAME

    SELECT *, 'own rule' AS source FROM own_findings

    UNION ALL BY NAME

    SELECT
        * EXCLUDE (notes, number),
        'model' AS source,
        coalesce(try((notes ->> 'detail') ->> ('$[' || number || ']')), notes ->> 'reason') AS evidence
    FROM cited
),

named AS (
    SELECT
        -- A rule that is improved keeps its flags' ids, and so their dismissals.
        left(episode_id, 8) || '-' || left(sha256(to_json([
            episode_id, try_number::VARCHAR, kind, step::VARCHAR, source,
            if(source = 'rule', NULL, rule), rubric
        ])::VARCHAR), 6) AS flag_id,
        *
    FROM found
    JOIN last_tries USING (episode_id)
    QUALIFY row_number() OVER (PARTITION BY flag_id ORDER BY obtained DESC NULLS LAST, evidence) = 1
),

dismissals AS (
    SELECT episode_id, flag_id, arg_max(body, seq) AS dismissal
    FROM (
        SELECT episode_id, seq, body, unnest(body ->> '$.flags[*]') AS flag_id
        FROM other_events WHERE type = 'dismissal'
    )
    GROUP BY ALL
    HAVING (dismissal ->> 'dismissed')::BOOLEAN
)

SELECT
    flag_id, episode_id, kind, step, evidence, obtained,
    CASE WHEN dismissal IS NOT NULL THEN 'dismissed' WHEN disqualified THEN 'upheld' ELSE 'open' END
        AS status,
    source, rule,
    dismissal ->> 'author' AS dismissed_by,
    dismissal ->> 'reason' AS dismissal_reason
FROM named
LEFT JOIN dismissals USING (episode_id, flag_id)
ORDER BY plan_rank, step NULLS FIRST, kind, flag_id

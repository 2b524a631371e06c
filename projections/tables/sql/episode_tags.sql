-- A row for each tag of each episode, since `tags ->> name` takes some names for paths.
SELECT
    episode_id,
    tag.key AS name,
    value ->> '$' AS text,
    CASE WHEN type IN ('BIGINT', 'UBIGINT', 'DOUBLE') THEN value::DOUBLE END AS number,
    value
FROM results, json_each(tags) AS tag
ORDER BY plan_rank, name

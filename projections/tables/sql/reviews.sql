-- What each model, under each rubric, has made of each episode's last try. It reads one in parts.
WITH parts AS (
    SELECT episode_id, seq, time, notes, unnest(from_json(body, '{
        "model": "VARCHAR", "rubric": "VARCHAR", "start": "BIGINT", "end": "BIGINT",
        "size": "BIGINT", "verdict": "VARCHAR", "calls": "BIGINT",
        "usage": {"n_input_tokens": "BIGINT", "n_output_tokens": "BIGINT", "cost_usd": "DOUBLE"}
    }'))
    FROM (FROM other_events WHERE type = 'review')
    SEMI JOIN (SELECT episode_id, tries - 1 AS try_number FROM results) USING (episode_id, try_number)
)

SELECT
    episode_id,
    model,
    rubric,
    CASE
        WHEN NOT bool_or("end" = size AND verdict IS NOT NULL) THEN 'unfinished'
        WHEN bool_or(verdict = 'flagged') THEN 'flagged'
        WHEN bool_or(verdict = 'unknown') THEN 'unknown'
        ELSE 'clean'
    END AS verdict,
    arg_min(coalesce(try((notes ->> 'detail') ->> '$[0]'), notes ->> 'reason'), seq)
        FILTER (verdict = 'unknown') AS problem,
    count(verdict) AS parts,
    sum(calls)::BIGINT AS calls,
    sum(usage.n_input_tokens)::BIGINT AS n_input_tokens,
    sum(usage.n_output_tokens)::BIGINT AS n_output_tokens,
    round(fsum(usage.cost_usd), 12) AS cost_usd,
    max(time) AS time
FROM parts
GROUP BY episode_id, model, rubric
ORDER BY min(seq)

-- The submissions of each episode's last try. A fork's begin with those that it inherits.
-- Bodies are read before the joins, which would otherwise hold them all in memory.
WITH sent AS (
    SELECT episode_id AS made_by, try_number, time, used_tokens, used_usd,
        unnest(from_json(body, '{"n": "BIGINT", "t": "DOUBLE", "size": "BIGINT"}'))
    FROM events
    WHERE type = 'submission'
),

scored AS NOT MATERIALIZED (
    SELECT episode_id, try_number, type, index, notes, from_json(
        body, '{"n": "BIGINT", "score": "DOUBLE", "valid": "BOOLEAN", "error": "VARCHAR"}'
    ) AS verdict
    FROM events
),

verdicts AS (
    SELECT episode_id AS made_by, try_number, verdict.n, verdict, notes
    FROM scored
    WHERE type = 'verdict'
),

-- The verdicts of the regrade that counts.
regraded AS (
    SELECT episode_id, verdict.n, verdict AS new_verdict, notes AS new_notes
    FROM scored
    JOIN fold.tries USING (episode_id, try_number)
    SEMI JOIN (FROM fold.submission_sources WHERE made_by = episode_id) USING (episode_id, try_number)
    WHERE type = 'regrade.verdict' AND index BETWEEN regrade_index AND grade_index
),

latest AS (
    SELECT
        episode_id, n, made_by, t, size, time, used_tokens, used_usd,
        verdict.score AS original_score,
        coalesce(new_verdict, verdict) AS verdict,
        coalesce(new_notes, notes) AS notes
    FROM fold.submission_sources
    JOIN sent USING (made_by, try_number)
    LEFT JOIN verdicts USING (made_by, try_number, n)
    LEFT JOIN regraded USING (episode_id, n)
    WHERE below IS NULL OR n < below
),

judged AS (
    SELECT
        episode_id,
        n,
        t,
        verdict.score,
        original_score,
        notes ->> 'reason' AS reason,
        verdict.valid,
        verdict.error,
        notes ->> 'detail' AS detail,
        notes -> 'diagnostics' AS diagnostics,
        size,
        made_by <> episode_id AS inherited,
        time,
        used_tokens AS used_n_total_tokens,
        if(used_usd = 0 AND used_tokens > 0, NULL, used_usd) AS used_cost_usd
    FROM latest
),

-- From the log of a task's own judge.
reported AS (
    SELECT
        episode_id,
        (body ->> 'first')::BIGINT + unnest(range(json_array_length(body -> 'points')::BIGINT)) AS n,
        unnest((body ->> '$.points[*][0]')::DOUBLE[]) AS t,
        unnest((body ->> '$.points[*][1]')::DOUBLE[]) AS score,
        unnest((body ->> '$.points[*][1]')::DOUBLE[]) AS original_score,
        false AS inherited,
        time
    FROM events
    JOIN fold.submission_sources USING (episode_id, try_number)
    WHERE type = 'submissions.reported' AND made_by = episode_id
)

SELECT
    episode_id,
    n,
    t,
    score,
    max(score) OVER (PARTITION BY episode_id ORDER BY n) AS best,
    * EXCLUDE (episode_id, n, t, score)
FROM (FROM judged UNION ALL BY NAME FROM reported)

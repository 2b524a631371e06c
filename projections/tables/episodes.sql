-- One row for each episode that was ever planned, as its last try stands.
WITH planned AS (
    SELECT
        body ->> '$.spec.id' AS episode_id,
        arg_min(body -> 'spec', seq) AS spec,
        arg_min(split_part(chain, '.', 2), seq) AS first_sweep_id,
        min(seq) AS planned_seq,
        min(time) AS planned_at
    FROM events
    WHERE type = 'sweep.episode'
    GROUP BY ALL
),

sweeps AS (
    SELECT split_part(chain, '.', 2) AS id, body ->> 'name' AS name
    FROM events
    WHERE type = 'sweep.planned'
),

epochs AS (
    SELECT
        episode_id,
        coalesce(max(index) FILTER (type IN ('episode.started', 'episode.resumed')), -1) AS opened,
        coalesce(max(index) FILTER (type = 'episode.interrupted'), -1) AS interrupted,
        coalesce(max(index) FILTER (type = 'episode.cancelled'), -1) AS cancelled
    FROM events
    WHERE starts_with(type, 'episode.')
    GROUP BY ALL
),

corrected AS (
    SELECT
        episode_id,
        arg_max(kind, seq) FILTER (kind IN ('excluded', 'reinstated')) = 'excluded' AS excluded,
        arg_max(kind, seq) FILTER (kind IN ('disputed', 'settled')) = 'disputed' AS disputed,
        arg_max(task_digest, seq) FILTER (kind = 'regraded') AS regraded_by
    FROM corrections
    GROUP BY ALL
),

last_tries AS (
    FROM tries
    QUALIFY try_number = max(try_number) OVER (PARTITION BY episode_id)
),

standing AS (
    SELECT
        *,
        CASE
            WHEN finished_at IS NOT NULL THEN 'finished'
            WHEN cancelled > opened THEN 'cancelled'
            WHEN try_number IS NULL THEN 'planned'
            -- A runner that was killed could not log its interruption.
            WHEN opened > interrupted AND (SELECT is_live FROM raw.lab) THEN 'running'
            ELSE 'interrupted'
        END AS status
    FROM planned
    LEFT JOIN last_tries USING (episode_id)
    LEFT JOIN epochs USING (episode_id)
    LEFT JOIN corrected USING (episode_id)
)

SELECT
    episode_id,
    sweeps.name AS sweep,
    spec ->> 'task' AS task,
    spec ->> 'task_digest' AS task_digest,
    spec ->> 'agent' AS agent,
    coalesce(setup ->> 'agent_version', spec ->> 'agent_version') AS agent_version,
    spec ->> 'agent_digest' AS agent_digest,
    spec ->> 'model' AS model,
    served_models,
    -- A fork is no attempt of its own.
    CASE WHEN (spec ->> '$.fork.episode') IS NULL THEN (spec ->> 'attempt')::BIGINT END AS attempt,
    status,
    CASE WHEN excluded THEN NULL ELSE reward END AS reward,
    CASE WHEN excluded OR rewards IS NULL THEN json_object() ELSE rewards END AS rewards,
    original_reward,
    coalesce(regrades, 0) AS regrades,
    CASE WHEN regrades > 0 THEN regraded_by END AS regraded_by,
    coalesce(excluded, false) AS excluded,
    coalesce(disputed, false) AS disputed,
    best,
    spec ->> 'evidence' AS evidence,
    spec ->> 'isolation' AS isolation,
    (spec ->> 'settings')::JSON AS settings,
    setup,
    cause,
    exception_type,
    CASE
        WHEN status IN ('cancelled', 'interrupted') THEN 'cancelled'
        ELSE failure_category
    END AS failure_category,
    reason,
    detail,
    coalesce(resumes, 0) AS resumes,
    coalesce(try_number + 1, 0) AS tries,
    used_sec,
    used_n_submissions,
    used_n_input_tokens,
    used_n_output_tokens,
    used_n_cache_tokens,
    used_n_total_tokens,
    used_cost_usd,
    (spec ->> '$.limits.time_sec')::DOUBLE AS budget_sec,
    (spec ->> '$.limits.submissions')::BIGINT AS budget_max_submissions,
    (spec ->> '$.limits.tokens')::BIGINT AS budget_max_tokens,
    (spec ->> '$.limits.cost_usd')::DOUBLE AS budget_max_cost_usd,
    spec -> 'tags' AS tags,
    spec ->> 'key' AS key,
    spec ->> 'stream' AS stream,
    (spec ->> 'position')::BIGINT AS position,
    spec ->> '$.fork.episode' AS fork_of,
    sweeps.id AS sweep_id,
    planned_at,
    started_at,
    finished_at
FROM standing
JOIN sweeps ON sweeps.id = coalesce(sweep_id, first_sweep_id)
ORDER BY planned_seq

-- One row for each episode that was ever planned, as its last try stands on the log.
WITH planned AS (
    SELECT
        subject AS episode_id,
        arg_min(body -> 'spec', seq) AS first_spec,
        arg_max(body -> 'spec', seq) AS last_spec,
        list(split_part(chain, '.', 2) ORDER BY seq) AS sweep_ids,
        min(seq) AS planned_seq,
        min(time) AS planned_at
    FROM events
    WHERE type = 'sweep.episode'
    GROUP BY ALL
),

epochs AS (
    SELECT
        episode_id,
        coalesce(max(index) FILTER (type IN ('episode.started', 'episode.resumed')), -1) AS opened,
        coalesce(max(index) FILTER (type = 'episode.interrupted'), -1) AS interrupted,
        coalesce(max(index) FILTER (type = 'episode.cancelled'), -1) AS cancelled,
        coalesce(max(index) FILTER (type = 'episode.revived'), -1) AS revived,
        arg_max(body -> 'spec', index) FILTER (type = 'episode.started') AS started_spec,
        arg_max(body, index) FILTER (type = 'episode.imported') AS imported,
        arg_max(notes, index) FILTER (type = 'episode.imported') AS import_notes,
        max(seq) AS last_seq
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
        -- A trial that is imported before it ends is planned again, once more is known of it.
        if(imported IS NULL, first_spec, coalesce(started_spec, last_spec)) AS spec,
        CASE
            WHEN finished_at IS NOT NULL THEN if(cause = 'cancelled', 'cancelled', 'finished')
            WHEN cancelled > greatest(opened, revived) THEN 'cancelled'
            WHEN try_number IS NULL AND imported IS NULL THEN 'planned'
            WHEN opened > interrupted AND imported IS NULL THEN 'running'
            ELSE 'interrupted'
        END AS status
    FROM planned
    LEFT JOIN last_tries USING (episode_id)
    LEFT JOIN epochs USING (episode_id)
    LEFT JOIN corrected USING (episode_id)
)

SELECT
    episode_id,
    NULL::VARCHAR AS sweep, -- it depends on the lab's other sweeps, so `episodes` fills it in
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
    reward,
    rewards,
    spec ->> 'rescale' AS rescale,
    original_reward,
    coalesce(regrades, 0) AS regrades,
    CASE WHEN regrades > 0 THEN regraded_by END AS regraded_by,
    coalesce(excluded, false) AS excluded,
    coalesce(disputed, false) AS disputed,
    best,
    spec ->> 'evidence' AS evidence,
    spec ->> 'isolation' AS isolation,
    json_normalize((spec ->> 'settings')::JSON)::JSON AS settings,
    setup,
    cause,
    exception_type,
    failure_category,
    reason,
    coalesce(detail, import_notes ->> 'detail') AS detail,
    coalesce(resumes, 0) AS resumes,
    coalesce(restored_in_part, false) AS restored_in_part,
    coalesce(try_number + 1, 0) AS tries,
    used_sec,
    used_n_submissions,
    used_n_input_tokens,
    used_n_output_tokens,
    used_n_cache_tokens,
    used_n_total_tokens,
    used_cost_usd,
    nullif((spec ->> '$.limits.time_sec')::DOUBLE, 0) AS budget_sec,
    (spec ->> '$.limits.submissions')::BIGINT AS budget_max_submissions,
    (spec ->> '$.limits.tokens')::BIGINT AS budget_max_tokens,
    (spec ->> '$.limits.cost_usd')::DOUBLE AS budget_max_cost_usd,
    spec -> 'tags' AS tags,
    spec ->> 'key' AS key,
    spec ->> 'stream' AS stream,
    (spec ->> 'position')::BIGINT AS position,
    spec ->> '$.fork.episode' AS fork_of,
    imported ->> 'trial' AS trial,
    coalesce(sweep_id, sweep_ids[1]) AS sweep_id,
    planned_at,
    if(
        imported IS NULL,
        started_at,
        try(make_timestamp(((imported ->> 'started_at')::DOUBLE * 1e6)::BIGINT))
    ) AS started_at,
    if(
        imported IS NULL,
        finished_at,
        try(make_timestamp(((imported ->> 'finished_at')::DOUBLE * 1e6)::BIGINT))
    ) AS finished_at,
    planned_seq,
    last_seq,
    sweep_ids,
    ending,
    spec ->> 'executor' AS executor,
    (spec ->> '$.rules.scorer') IS NOT NULL AS has_scorer,
    (spec ->> '$.rules.counts') = 'best' AND (spec ->> '$.rules.final_scorer') IS NULL
        AS counts_best_score,
    (spec ->> '$.rules.success_threshold')::DOUBLE AS success_threshold,
    (spec ->> '$.rules.no_submission_reward')::DOUBLE AS no_submission_reward
FROM standing

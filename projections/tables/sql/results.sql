-- One row for each episode that was ever planned, as its last try stands on the log.
WITH logged AS (
    SELECT
        episode_id,
        arg_max(notes, index) FILTER (type = 'episode.imported') ->> 'detail' AS import_detail,
        max(seq) AS last_seq
    FROM other_events
    WHERE starts_with(type, 'episode.')
    GROUP BY ALL
)

SELECT
    folded.episode_id,
    NULL::VARCHAR AS sweep, -- it depends on the lab's other sweeps, so `episodes` fills it in
    spec.task,
    spec.task_digest,
    spec.agent,
    coalesce(setup ->> 'agent_version', spec.agent_version) AS agent_version,
    spec.agent_digest,
    spec.model,
    served_models,
    -- A fork is no attempt of its own.
    CASE WHEN spec.fork IS NULL THEN spec.attempt END AS attempt,
    status,
    reward,
    rewards,
    spec.rescale,
    spec.rules.success_threshold,
    original_reward,
    coalesce(regrades, 0) AS regrades,
    regraded_by,
    excluded,
    disputed,
    disqualified,
    best,
    spec.evidence,
    spec.isolation,
    json_normalize(spec.settings)::JSON AS settings,
    setup,
    cause,
    exception_type,
    failure_category,
    reason,
    coalesce(detail, import_detail) AS detail,
    coalesce(resumes, 0) AS resumes,
    coalesce(restored_in_part, false) AS restored_in_part,
    folded.tries::INTEGER AS tries,
    used_sec,
    used_n_submissions,
    used_n_input_tokens,
    used_n_output_tokens,
    used_n_cache_tokens,
    used_n_total_tokens,
    used_cost_usd,
    usage_evidence,
    model_calls,
    unmetered_calls,
    reported_n_total_tokens,
    reported_cost_usd,
    nullif(spec.limits.time_sec, 0) AS budget_sec,
    spec.limits.submissions AS budget_max_submissions,
    spec.limits.tokens AS budget_max_tokens,
    spec.limits.cost_usd AS budget_max_cost_usd,
    spec.tags,
    spec.key,
    spec.stream,
    spec.position,
    spec.fork.episode AS fork_of,
    imported.trial,
    coalesce(sweep_id, sweep_ids[1]) AS sweep_id,
    make_timestamp((planned_at * 1e6)::BIGINT) AS planned_at,
    if(imported IS NULL, started_at, try(make_timestamp((imported.started_at * 1e6)::BIGINT)))
        AS started_at,
    if(imported IS NULL, finished_at, try(make_timestamp((imported.finished_at * 1e6)::BIGINT)))
        AS finished_at,
    -- The rest is for the tables that are made from this one.
    plan_rank,
    last_seq,
    sweep_ids,
    status_if_not_live,
    grading,
    ending,
    spec.executor,
    spec.rules.no_submission_reward
FROM fold.episodes AS folded
LEFT JOIN logged USING (episode_id)
LEFT JOIN tries AS last_try
    ON last_try.episode_id = folded.episode_id AND try_number = folded.tries - 1

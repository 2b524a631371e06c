-- Every try of every episode, as the fold has it, with the texts of the events that it points to.
WITH texts AS (
    SELECT episode_id, index, notes ->> 'reason' AS reason, notes ->> 'detail' AS detail
    FROM other_events
    WHERE type IN ('agent.ended', 'episode.graded', 'regrade.graded')
),

failed_calls AS (
    SELECT episode_id, try_number, (body ->> 'n')::BIGINT AS failed_n,
        notes ->> 'detail' AS failed_call
    FROM other_events
    WHERE type = 'model.reply' AND notes IS NOT NULL
),

setups AS (
    SELECT episode_id, try_number, arg_max(body, index) -> 'setup' AS setup
    FROM other_events
    WHERE type = 'trial.started'
    GROUP BY ALL
),

-- The evidence for a `partial_restore`.
losses AS (
    SELECT episode_id, try_number, list_sort(list({
        category: 'partial_restore', rule: body ->> 'code', event: seq, file: NULL::VARCHAR,
        line: NULL::BIGINT, text: coalesce(notes ->> 'detail', notes ->> 'reason')
    })) AS losses
    FROM other_events
    WHERE type = 'warning' AND (body ->> 'code') IN (FROM loss_codes)
    GROUP BY ALL
)

SELECT
    folded.episode_id,
    try_number::INTEGER AS try_number,
    sweep_id,
    reward,
    original_reward,
    regrades,
    json_merge_patch(rewards, json_object('reward', reward)) AS rewards,
    best,
    cause,
    category AS failure_category,
    ending.exception_type,
    ending.exit_code::INTEGER AS exit_code,
    graded.reason,
    coalesce(graded.detail, ended.detail) AS detail,
    setup,
    served_models,
    resumes,
    restored_in_part,
    used_sec,
    used_n_submissions,
    usage.n_input_tokens AS used_n_input_tokens,
    usage.n_output_tokens AS used_n_output_tokens,
    usage.n_cache_tokens AS used_n_cache_tokens,
    used_n_total_tokens,
    usage.cost_usd AS used_cost_usd,
    usage_evidence,
    model_calls,
    unmetered_calls,
    reported_n_total_tokens,
    reported_cost_usd,
    make_timestamp((started_at * 1e6)::BIGINT) AS started_at,
    make_timestamp((finished_at * 1e6)::BIGINT) AS finished_at,
    -- These two are for the tables that are made from this one.
    grading,
    struct_pack(
        cause := ending.cause,
        detail := ended.detail,
        scorer_detail := graded.detail,
        scorer_error := scorer_error,
        losses := losses,
        rewards := folded.rewards::MAP(VARCHAR, DOUBLE),
        reward_valid := ending.reward_valid,
        unverified_step := ending.unverified_step,
        counts_by_policy := coalesce(ending.error_policy.has_valid_reward, false),
        failed_call := failed_call
    ) AS ending
FROM (SELECT *, ending.failed_call AS failed_n FROM fold.tries) AS folded
LEFT JOIN failed_calls USING (episode_id, try_number, failed_n)
LEFT JOIN setups USING (episode_id, try_number)
LEFT JOIN losses USING (episode_id, try_number)
LEFT JOIN texts AS ended ON ended.episode_id = folded.episode_id AND ended.index = ending_index
LEFT JOIN texts AS graded ON graded.episode_id = folded.episode_id AND graded.index = grade_index

-- Each episode as it stands now: what the log holds of it, and what it contributes.
SELECT
    results.* EXCLUDE (
        plan_rank, last_seq, sweep_ids, status_if_not_live, grading, ending, executor,
        no_submission_reward
    ) REPLACE (
        outcomes.sweep AS sweep,
        outcomes.status AS status,
        outcomes.cause AS cause,
        outcomes.failure_category AS failure_category,
        outcomes.reward AS reward,
        json_merge_patch(to_json(named_rewards), json_object('reward', outcomes.reward)) AS rewards,
        CASE WHEN is_default_reward AND outcomes.reward IS NOT NULL
            THEN rescaled_reward * (NOT disqualified)::INTEGER END
            AS rescaled_reward,
        usage.used_n_input_tokens AS used_n_input_tokens,
        usage.used_n_total_tokens AS used_n_total_tokens,
        usage.used_cost_usd AS used_cost_usd
    ),
    superseded
FROM results
JOIN outcomes USING (episode_id)
LEFT JOIN try_usage AS usage ON usage.episode_id = results.episode_id AND try_number = tries - 1
ORDER BY plan_rank

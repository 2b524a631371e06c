-- What the classifier needs of each episode that failed, or that would by another of its rewards.
SELECT
    episode_id,
    tries - 1 AS try_number,
    ending.cause,
    exception_type,
    ending.detail,
    ending.scorer_detail,
    ending.scorer_error,
    evidence,
    regrades,
    used_n_total_tokens AS tokens,
    used_n_submissions AS submissions,
    cardinality(ending.rewards) > 0 AS has_rewards,
    ending.counts_by_policy,
    model_calls > 0 IS true AS is_observed,
    ending.failed_call
FROM results
WHERE failure_category IS NOT NULL OR ending.cause = 'verifier' OR cardinality(ending.rewards) > 1

-- What each episode cost. A try that was retried was paid for too.
SELECT
    episode_id,
    sum(used_n_total_tokens)::BIGINT AS spent_tokens,
    fsum(used_cost_usd) AS spent_usd
FROM try_usage
GROUP BY episode_id

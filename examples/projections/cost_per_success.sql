-- What a success costs each agent and model, with failed and retried tries paid for too.
WITH spending AS (
    SELECT episode_id, sum(used_cost_usd) AS cost_usd
    FROM tries
    GROUP BY ALL
)

SELECT
    sweep, agent, model,
    left(agent_digest, 8) AS variant,
    count(*) AS episodes,
    count(cost_usd) AS with_cost,
    sum(cost_usd) AS cost_usd,
    -- An episode of unknown cost would make its success look free.
    count(cost_usd) FILTER (failure_category IS NULL) AS successes_with_cost,
    sum(cost_usd) / nullif(successes_with_cost, 0) AS usd_per_success
FROM episodes
JOIN spending USING (episode_id)
WHERE status = 'finished' AND NOT excluded AND NOT superseded
GROUP BY sweep, agent, agent_digest, model, evidence, isolation
ORDER BY ALL

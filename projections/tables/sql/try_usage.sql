-- Each try's tokens and dollars, by one convention.
WITH reported AS (
    SELECT
        episode_id,
        try_number,
        tries.used_n_input_tokens AS input,
        tries.used_n_output_tokens AS output,
        tries.used_n_cache_tokens AS cache,
        tries.used_cost_usd AS cost,
        -- The cached tokens are a part of the input, but older agents count them apart. That shows
        -- where they exceed it, and what most of an agent's trials in a job show holds for all.
        cache > coalesce(input, 0) OR 0.5 < avg((cache > coalesce(input, 0))::INTEGER)
            FILTER (cache > 0) OVER (PARTITION BY sweep_name, agent_digest, agent_version)
            AS counts_cache_apart,
        -- Harbor gives 0 for a model that it has no price for. An agent that posts a 0 means it.
        executor <> 'local' AND (tries.setup ->> 'agent') IS DISTINCT FROM 'steady' AS zero_is_unknown,
        tries.usage_evidence = 'reported' AS is_reported
    FROM tries
    JOIN results USING (episode_id)
    JOIN (SELECT name AS sweep_name, unnest(sweeps) AS id FROM sweep_groups) ON id = tries.sweep_id
)

SELECT
    episode_id,
    try_number,
    if(is_reported AND counts_cache_apart AND cache > 0, coalesce(input, 0) + cache, input)
        AS used_n_input_tokens,
    coalesce(used_n_input_tokens + output, used_n_input_tokens, output) AS used_n_total_tokens,
    if(is_reported AND cost = 0 AND used_n_total_tokens > 0 AND zero_is_unknown, NULL, cost)
        AS used_cost_usd
FROM reported

-- What the agent and its harness wrote in each episode's last try.
SELECT
    episode_id, n, type, step,
    try(make_timestamp((traces.time * 1e6)::BIGINT)) AS time,
    data, file, line
FROM traces
JOIN results ON episode_id = subject AND try_number = tries - 1
WHERE NOT starts_with(type, 'trial.')
ORDER BY plan_rank, n

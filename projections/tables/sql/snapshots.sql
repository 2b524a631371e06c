-- The snapshots of each episode's last try. `n` is what `fork --at` takes.
WITH last_tries AS (
    SELECT episode_id, max(try_number) AS try_number
    FROM events
    WHERE type = 'episode.started'
    GROUP BY ALL
)

SELECT
    episode_id,
    (body ->> 'n')::BIGINT AS n,
    (body ->> 't')::DOUBLE AS t,
    (body ->> 'files')::BIGINT AS files,
    (body ->> 'size')::BIGINT AS size,
    time,
    coalesce(json_array_length(body -> 'partial') > 0, false) AS is_partial,
    coalesce((body ->> 'left_out_files')::BIGINT, 0) AS left_out_files,
    coalesce((body ->> 'left_out_size')::BIGINT, 0) AS left_out_size,
    try_cast(notes ->> 'detail' AS JSON) AS left_out
FROM events
JOIN last_tries USING (episode_id, try_number)
WHERE type = 'snapshot'

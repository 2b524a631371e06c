-- The snapshots of each episode's last try. `n` is what `fork --at` takes.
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
JOIN (SELECT episode_id, tries - 1 AS try_number FROM fold.episodes) USING (episode_id, try_number)
WHERE type = 'snapshot'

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
    try_cast(notes ->> 'detail' AS JSON) AS left_out,
    dropped.index IS NOT NULL AS is_dropped
FROM other_events
JOIN (SELECT episode_id, tries - 1 AS try_number FROM fold.episodes) USING (episode_id, try_number)
LEFT JOIN (
    SELECT DISTINCT episode_id, unnest(body ->> '$.indexes[*]')::BIGINT AS index
    FROM other_events WHERE type = 'snapshots.dropped'
) AS dropped USING (episode_id, index)
WHERE type = 'snapshot'

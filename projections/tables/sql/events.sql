-- Every event, in the log's order. Times are UTC. `subject` is the episode that it concerns.
SELECT
    seq,
    make_timestamp(time) AS time,
    chain,
    index,
    CASE WHEN starts_with(chain, 'episode.') THEN subject END AS episode_id,
    try_number,
    type,
    body,
    CASE WHEN is_redacted THEN '{"reason":"[redacted]"}'::JSON ELSE notes END AS notes,
    hash,
    subject,
    is_secret
FROM staged

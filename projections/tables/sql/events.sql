-- Every event, in the log's order. Times are UTC. `subject` is the episode that it concerns.
SELECT
    seq,
    make_timestamp(time) AS time,
    chain,
    index,
    CASE WHEN starts_with(chain, 'episode.') THEN subject END AS episode_id,
    try_number::INTEGER AS try_number,
    type,
    body,
    if(is_redacted, '{"reason":"[redacted]"}'::JSON, notes) AS notes,
    hash,
    subject,
    is_secret,
    used_tokens,
    used_usd,
    alias
FROM logged

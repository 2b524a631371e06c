-- Every event, in the log's order. Times are UTC.
WITH redacted AS (
    SELECT unnest(body ->> '$.refs[*]') AS ref FROM raw.events WHERE type = 'redaction'
)

SELECT
    seq,
    make_timestamp(time) AS time,
    chain,
    index,
    CASE WHEN starts_with(chain, 'episode.') THEN split_part(chain, '.', 2) END AS episode_id,
    try_number,
    type,
    body,
    CASE WHEN notes_ref IN (FROM redacted) THEN '{"reason":"[redacted]"}'::JSON ELSE notes END AS notes,
    hash
FROM raw.events
ORDER BY seq

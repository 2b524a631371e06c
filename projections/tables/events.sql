-- Every event, in the log's order. Times are UTC.
SELECT
    seq,
    make_timestamp(time) AS time,
    chain,
    index,
    CASE WHEN starts_with(chain, 'episode.') THEN split_part(chain, '.', 2) END AS episode_id,
    try_number,
    type,
    body,
    notes,
    hash
FROM raw.events

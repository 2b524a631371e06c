-- What was said or done about results after they were signed.
SELECT
    episode_id,
    kind,
    body ->> 'author' AS author,
    body ->> 'reason' AS reason,
    grade_before,
    grade_after,
    body ->> 'task_digest' AS task_digest,
    time,
    seq
FROM fold.corrections
JOIN other_events USING (episode_id, index)

UNION ALL BY NAME

SELECT
    unnest(body ->> '$.episodes[*]') AS episode_id,
    'redacted' AS kind,
    body ->> 'author' AS author,
    body ->> 'reason' AS reason,
    time,
    seq
FROM other_events
WHERE type = 'redaction'

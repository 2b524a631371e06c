-- For each task of a stream: its mean score there, less its mean score when run alone.
CREATE TEMP MACRO IF NOT EXISTS transfer(source, baseline, score := 'reward', task := 'task', by := NULL) AS TABLE
SELECT _keys.* EXCLUDE (_all), * EXCLUDE (_keys)
FROM (
    SELECT
        streamed._keys,
        streamed._mean AS stream,
        alone._mean AS isolated,
        streamed._mean - alone._mean AS transfer,
        streamed._scored AS stream_count,
        coalesce(alone._scored, 0) AS isolated_count
    FROM _metric_task_means(source, task, score, "by") AS streamed
    LEFT JOIN _metric_task_means(baseline, task, score, "by") AS alone
        ON streamed._keys IS NOT DISTINCT FROM alone._keys
)
ORDER BY _keys

-- The mean of the tasks' means, with a 95% interval for each of two questions:
--   rerun    these tasks, run again: only the attempts are random
--   similar  tasks like these: the choice of tasks is random too
CREATE TEMP MACRO IF NOT EXISTS score_intervals(source, task := 'task', score := 'reward', by := NULL) AS TABLE
SELECT
    _keys.* EXCLUDE (_all),
    _mean AS mean,
    _tasks AS tasks,
    _attempts AS attempts,
    _metric_clip(_mean - _margin, _are_shares) AS rerun_low,
    _metric_clip(_mean + _margin, _are_shares) AS rerun_high,
    CASE WHEN _unit = 'task' THEN _low END AS similar_low,
    CASE WHEN _unit = 'task' THEN _high END AS similar_high
FROM _metric_interval(source, task, score, "by")
JOIN (
    SELECT
        _keys AS _group,
        count(_mean) AS _tasks,
        sum(_scored)::BIGINT AS _attempts,
        -- Terminal-Bench's formula, with its rounded 1.96. One attempt has no variance to add.
        _metric_number(1.96 * sqrt(sum(_variance / _scored)) / count(_mean)) AS _margin
    FROM _metric_task_moments(source, task, score, "by")
    GROUP BY _keys
) ON _keys IS NOT DISTINCT FROM _group
ORDER BY _keys

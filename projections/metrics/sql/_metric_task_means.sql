-- The mean of each task's attempts. `_keys` holds the task too.
CREATE TEMP MACRO IF NOT EXISTS _metric_task_means(source, task, score, chosen) AS TABLE
SELECT _keys, any_value(_axis) AS _task, avg(_value) AS _mean, count(_value) AS _scored
FROM _metric_rows(source, list_concat(chosen, [task]), _metric_conditions(chosen), task, score)
WHERE _axis IS NOT NULL
GROUP BY _keys

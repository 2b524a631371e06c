-- The chance that k of a task's scored attempts, drawn without replacement, hold a success:
-- 1 - C(failures, k) / C(attempts, k). As a product of ratios it cannot overflow.
CREATE TEMP MACRO IF NOT EXISTS pass_at_k(
    source, k := 1, task := 'task', score := 'reward', threshold := 1, by := NULL
) AS TABLE
SELECT
    _keys.* EXCLUDE (_all),
    CASE WHEN k >= 1 AND k = floor(k)
        THEN avg(_chance)
        ELSE error('pass_at_k: k must be a whole number, 1 or more')
    END AS pass_at_k,
    count(_chance) AS tasks,
    count(_axis) - count(_chance) AS tasks_left_out
FROM (
    SELECT
        _keys,
        _axis,
        CASE WHEN _axis IS NOT NULL AND _attempts >= k THEN 1 - list_product(list_transform(
            range(k::BIGINT), lambda drawn: greatest(_failures - drawn, 0) / (_attempts - drawn)
        )) END AS _chance
    FROM (
        SELECT
            _keys,
            _axis,
            count(_value) AS _attempts,
            count(*) FILTER (_value < threshold) AS _failures
        FROM _metric_rows_or_blank(source, "by", _metric_conditions("by"), task, score)
        GROUP BY _keys, _axis
    )
)
GROUP BY _keys
ORDER BY _keys

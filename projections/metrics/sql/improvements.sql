-- How many submissions beat all before them. One with no score is spent but beats nothing.
CREATE TEMP MACRO IF NOT EXISTS improvements(source, time := 't', score := 'score', by := ['episode_id']) AS TABLE
SELECT
    _keys.* EXCLUDE (_all),
    count(_row) AS evals,
    count(*) FILTER (_is_better) AS improvements,
    count(*) FILTER (_is_better) / greatest(count(_row), 1) AS improvement_rate
FROM (
    SELECT _keys, _row, _value > coalesce(max(_value) OVER earlier, '-inf'::DOUBLE) AS _is_better
    FROM _metric_rows_or_blank(source, "by", [], time, score)
    WINDOW earlier AS (
        PARTITION BY _keys ORDER BY _axis, _row ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    )
)
GROUP BY _keys
ORDER BY _keys

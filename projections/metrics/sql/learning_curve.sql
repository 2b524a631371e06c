-- Each row, with its group's mean score so far and, given a width, over that many last rows.
CREATE TEMP MACRO IF NOT EXISTS learning_curve(
    source, position := 'position', score := 'reward', by := NULL, width := NULL
) AS TABLE
SELECT COLUMNS(
    lambda name: name NOT IN ('_keys', '_axis', '_value', '_row', '_all')
    AND (width IS NOT NULL OR name NOT IN ('rolling_mean', 'rolling_count'))
)
FROM (
    SELECT
        COLUMNS(
            lambda name: name NOT IN ('cum_mean', 'cum_count', 'rolling_mean', 'rolling_count')
        ),
        avg(_value) OVER so_far AS cum_mean,
        count(_value) OVER so_far AS cum_count,
        avg(_value) OVER recent AS rolling_mean,
        count(_value) OVER recent AS rolling_count
    FROM _metric_rows(
        source, "by", _metric_conditions("by", also := ['stream', 'attempt']), position, score
    )
    WINDOW
        so_far AS (PARTITION BY _keys ORDER BY _axis, _row ROWS UNBOUNDED PRECEDING),
        recent AS (
            PARTITION BY _keys ORDER BY _axis, _row
            ROWS CASE
                WHEN width < 1 THEN error('learning_curve: width must be 1 or more')
                ELSE coalesce(width, 1) - 1
            END PRECEDING
        )
)
ORDER BY _keys, _axis, _row

-- Each row, with the highest score of its group up to then.
CREATE TEMP MACRO IF NOT EXISTS anytime(source, time := 't', score := 'score', by := ['episode_id']) AS TABLE
SELECT
    COLUMNS(lambda name: name NOT IN ('_keys', '_axis', '_value', '_row', '_all', 'best_so_far')),
    max(_value) OVER (PARTITION BY _keys ORDER BY _axis, _row ROWS UNBOUNDED PRECEDING)
        AS best_so_far
FROM _metric_rows(source, "by", [], time, score)
ORDER BY _keys, _axis, _row

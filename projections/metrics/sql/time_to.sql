-- When each group first scored the threshold or more. Groups keep the source's order.
CREATE TEMP MACRO IF NOT EXISTS time_to(
    source, threshold, time := 't', score := 'score', by := ['episode_id']
) AS TABLE
SELECT _keys.* EXCLUDE (_all), min(_axis) FILTER (_value >= threshold) AS time_to
FROM _metric_rows_or_blank(source, "by", [], time, score)
GROUP BY _keys
ORDER BY min(_row)

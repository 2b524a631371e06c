-- The mean of a group's attempts' best scores, at each time that a row names. Every attempt is in
-- every mean: until its first score it stands at `before`, and after its last it keeps its best.
CREATE TEMP MACRO IF NOT EXISTS mean_curve(
    source, time := 't', score := 'score', attempt := 'episode_id', before := 0, points := NULL,
    by := NULL
) AS TABLE
WITH _metric_scores AS MATERIALIZED (
    SELECT
        _keys,
        _attempt,
        _axis,
        max(max(_value)) OVER (PARTITION BY _keys, _attempt ORDER BY _axis) AS _best
    FROM (
        SELECT _keys, _axis, _value, COLUMNS([attempt]) AS _attempt
        FROM _metric_rows(source, "by", _metric_conditions("by"), time, score)
    )
    GROUP BY _keys, _attempt, _axis
),

_metric_attempts AS (
    SELECT _keys, _attempt, row_number() OVER () AS _number
    FROM (SELECT DISTINCT _keys, _attempt FROM _metric_scores)
),

_metric_times AS (
    SELECT _keys, _axis, count(*) OVER (PARTITION BY _keys) AS _times,
        row_number() OVER (PARTITION BY _keys ORDER BY _axis) - 1 AS _place
    FROM (SELECT DISTINCT _keys, _axis FROM _metric_scores WHERE _axis IS NOT NULL)
    -- Evenly spaced, with the first and the last.
    QUALIFY CASE
        WHEN points < 2 THEN error('mean_curve: points must be 2 or more')
        WHEN points IS NULL OR _place = 0 THEN true
        ELSE _place * (points - 1) // (_times - 1) > (_place - 1) * (points - 1) // (_times - 1)
    END
),

_metric_heights AS (
    SELECT grid._keys, grid._axis, _times, _best, coalesce(_best, before) AS _height
    FROM (
        SELECT times._keys, _axis, _times, _number
        FROM _metric_times AS times
        JOIN _metric_attempts AS attempts ON times._keys IS NOT DISTINCT FROM attempts._keys
    ) AS grid
    ASOF LEFT JOIN (
        SELECT _number, _axis, _best
        FROM _metric_scores AS scores
        JOIN _metric_attempts AS attempts ON scores._keys IS NOT DISTINCT FROM attempts._keys
            AND scores._attempt IS NOT DISTINCT FROM attempts._attempt
        WHERE _axis IS NOT NULL
    ) AS known ON grid._number = known._number AND grid._axis >= known._axis
)

SELECT
    _keys.* EXCLUDE (_all),
    _axis AS t,
    favg(_height) AS mean,
    min(_height) AS low,
    max(_height) AS high,
    count(*) AS attempts,
    count(_best) AS scored,
    any_value(_times) AS times
FROM _metric_heights
GROUP BY _keys, _axis
ORDER BY _keys, _axis

-- A mean with its 95% interval. Attempts at one task are not independent, so each task is one
-- unit. Only where a single task has scores are its attempts the units.
CREATE TEMP MACRO IF NOT EXISTS _metric_interval(source, task, score, chosen) AS TABLE
WITH _metric_attempts AS (
    SELECT
        _keys,
        _axis,
        CASE WHEN _axis IS NOT NULL THEN _value END AS _score,
        CASE WHEN count(DISTINCT _axis) FILTER (_value IS NOT NULL) OVER (PARTITION BY _keys) = 1
            THEN _row
        END AS _attempt
    FROM _metric_rows_or_blank(source, chosen, _metric_conditions(chosen), task, score)
),

_metric_units AS (
    SELECT _keys, _attempt, avg(_score) AS _unit, bool_and(_score BETWEEN 0 AND 1) AS _is_share
    FROM _metric_attempts
    GROUP BY _keys, _axis, _attempt
),

_metric_moments AS (
    SELECT
        _keys,
        avg(_unit) AS _mean,
        count(_unit) AS _units,
        stddev_samp(_unit) AS _deviation,
        max(abs(_unit)) AS _magnitude,
        count(_attempt) > 0 AS _is_one_task,
        bool_and(_is_share) AS _are_shares,
        count(_unit) > 1 AND bool_and(_unit IN (0, 1)) AS _is_binary
    FROM _metric_units
    GROUP BY _keys
),

_metric_margins AS (
    SELECT
        *,
        CASE WHEN _is_binary THEN (_mean + _pull / 2) / (1 + _pull) ELSE _mean END AS _centre,
        CASE WHEN _is_binary
            THEN sqrt(_pull * _mean * (1 - _mean) + _pull * _pull / 4) / (1 + _pull)
            ELSE _metric_t_margin(_units, _deviation, _magnitude)
        END AS _margin
    -- Wilson's z² / n, which pulls the centre towards a half.
    FROM (SELECT *, pow(1.959963984540054, 2) / _units AS _pull FROM _metric_moments)
)

SELECT
    _keys,
    _mean,
    -- Rounding would leave Wilson's limits a hair from 0 and 1.
    CASE WHEN _is_binary AND _mean = 0 THEN 0 ELSE _metric_clip(_centre - _margin, _are_shares) END
        AS _low,
    CASE WHEN _is_binary AND _mean = 1 THEN 1 ELSE _metric_clip(_centre + _margin, _are_shares) END
        AS _high,
    _are_shares,
    _units,
    CASE WHEN _is_one_task THEN 'attempt' ELSE 'task' END AS _unit,
    CASE WHEN _is_binary THEN 'wilson' WHEN _margin IS NOT NULL THEN 't' END AS _method
FROM _metric_margins

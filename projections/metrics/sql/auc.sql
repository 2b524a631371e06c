-- The mean height of a step curve from `start` to `stop`. Before its first value it is at 0.
CREATE TEMP MACRO IF NOT EXISTS auc(
    source, time := 't', value := NULL, start := NULL, stop := NULL, by := ['episode_id']
) AS TABLE
WITH _metric_curve AS (
    -- A curve's `best_so_far` is its last column, so it wins over the `best` of its submissions.
    SELECT
        list_last(list_value(*COLUMNS(lambda name: list_contains(
            CASE WHEN value IS NULL THEN ['best', 'best_so_far'] ELSE [lower(value)] END,
            lower(name)
        )))) AS _height,
        *
    FROM query_table(source)
),

_metric_points AS (
    SELECT
        _keys,
        _row,
        _metric_number(_axis) AS _time,
        CASE WHEN _time IS NOT NULL THEN _value END AS _height
    FROM _metric_rows_or_blank('_metric_curve', "by", [], time, '_height')
),

_metric_steps AS (
    SELECT
        *,
        coalesce(start, min(_time) FILTER (_height IS NOT NULL) OVER whole) AS _from,
        coalesce(stop, max(_time) OVER whole) AS _to,
        -- Rows with no value sort last, so that a step lasts until the next known one.
        lead(CASE WHEN _height IS NOT NULL THEN _time END)
            OVER (PARTITION BY _keys ORDER BY _height IS NULL, _time, _row) AS _next,
        least(_next, _to) - greatest(_time, _from) AS _held
    FROM _metric_points
    WINDOW whole AS (PARTITION BY _keys)
)

SELECT
    _keys.* EXCLUDE (_all),
    CASE
        WHEN start > stop THEN error('auc: the window stops before it starts: swap its limits')
        WHEN count(_row) = 0 THEN 0
        WHEN count(_height) = 0 THEN NULL
        WHEN max(_to) > max(_from)
            THEN coalesce(sum(_height * _held) FILTER (_held > 0), 0) / (max(_to) - max(_from))
        -- Over no time at all, the mean is the height at that moment.
        ELSE coalesce(max(_height) FILTER (_time <= _to AND (_next IS NULL OR _next > _to)), 0)
    END AS auc,
    CASE WHEN count(_height) > 0 THEN greatest(max(_to) - max(_from), 0) END AS span
FROM _metric_steps
GROUP BY _keys
ORDER BY _keys

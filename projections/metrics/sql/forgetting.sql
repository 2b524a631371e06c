-- For each task that a stream came back to: its best earlier score, less its last.
-- A visit in another stream is no revisit, whatever the groups are.
CREATE TEMP MACRO IF NOT EXISTS forgetting(
    source, position := 'position', score := 'reward', task := 'task', by := NULL
) AS TABLE
SELECT
    _keys.* EXCLUDE (_all),
    min(_axis) AS first,
    max(_axis) AS last,
    max(_mean) FILTER (NOT _is_last) - max(_mean) FILTER (_is_last) AS forgetting
FROM (
    SELECT
        _keys,
        _axis,
        avg(_value) AS _mean,
        _axis = max(_axis) OVER (PARTITION BY _keys) AS _is_last
    FROM _metric_rows(
        source,
        list_concat("by", [task]),
        list_concat(['stream'], _metric_conditions("by", also := ['attempt'])),
        position,
        score
    )
    WHERE _axis IS NOT NULL AND COLUMNS([task]) IS NOT NULL
    GROUP BY _keys, _axis
)
GROUP BY _keys
HAVING count(*) > 1
ORDER BY _keys

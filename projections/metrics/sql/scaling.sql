-- The mean score at each budget. The alias '\0' gives a result the name of its column.
CREATE TEMP MACRO IF NOT EXISTS scaling(source, budget := 'budget_sec', score := 'reward', by := NULL) AS TABLE
SELECT
    _keys.* EXCLUDE (_all),
    avg(_metric_number(COLUMNS([score]))) AS '\0',
    count(_value) AS count
FROM _metric_rows(source, list_concat("by", [budget]), _metric_conditions("by"), budget, score)
WHERE _axis IS NOT NULL
GROUP BY _keys
ORDER BY _keys

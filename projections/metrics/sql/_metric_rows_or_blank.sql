-- Like any aggregate, an ungrouped metric answers with one row even if the source is empty.
-- A row of nulls sees to that.
CREATE TEMP MACRO IF NOT EXISTS _metric_rows_or_blank(source, required, optional, axis, score) AS TABLE
SELECT _keys, _axis, _value, _row FROM _metric_rows(source, required, optional, axis, score)
UNION ALL
SELECT NULL, NULL, NULL, NULL WHERE len(required) = 0

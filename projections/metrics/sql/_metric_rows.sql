-- The source's rows, with what a metric reads under fixed names. A macro's parameter hides any
-- column of the same name, which is why working columns begin with an underscore.
--   _keys   the group: the columns in `required`, and those in `optional` that the source has
--   _axis   what orders or pairs the rows: a time, a position, a budget or a task
--   _value  the score
--   _row    the place in the source, which breaks ties
CREATE TEMP MACRO IF NOT EXISTS _metric_rows(source, required, optional, axis, score) AS TABLE
SELECT
    CASE WHEN len(list_concat(required, optional)) > 0 THEN struct_pack(*COLUMNS(
        lambda name: list_contains(
            list_transform(list_concat(required, optional, ['_all']), lambda key: lower(key)),
            lower(name)
        )
    )) END AS _keys,
    CASE
        WHEN typeof(COLUMNS([axis])) IN ('DOUBLE', 'FLOAT')
            AND isnan(TRY_CAST(COLUMNS([axis]) AS DOUBLE)) THEN NULL
        ELSE COLUMNS([axis])
    END AS _axis,
    _metric_number(COLUMNS([score])) AS _value,
    row_number() OVER () AS _row,
    *
-- A struct cannot be empty, so `_all` is in every group's keys.
FROM (SELECT true AS _all, * FROM query_table(source))
-- Always true. It makes a misspelt column an error, where the lambda would ignore it.
WHERE typeof(COLUMNS(list_concat(required, ['_all']))) IS NOT NULL

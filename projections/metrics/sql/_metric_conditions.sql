-- What keeps episodes apart, unless the caller chooses the groups.
CREATE TEMP MACRO IF NOT EXISTS _metric_conditions(chosen, also := []) AS
CASE WHEN chosen IS NULL
    THEN list_concat(['agent', 'model', 'evidence', 'isolation'], also)
    ELSE []
END

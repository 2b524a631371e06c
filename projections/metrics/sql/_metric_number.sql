-- NaN and the infinities are never scores: they are unknown, like null.
CREATE TEMP MACRO IF NOT EXISTS _metric_number(number) AS
CASE WHEN isfinite(number::DOUBLE) THEN number::DOUBLE END

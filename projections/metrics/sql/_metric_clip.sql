-- Scores that all lie from 0 to 1 are taken for shares. Their true mean lies there too, so an
-- interval that is cut there covers it just as often.
CREATE TEMP MACRO IF NOT EXISTS _metric_clip(bound, is_share) AS
CASE WHEN is_share AND bound < 0 THEN 0 WHEN is_share AND bound > 1 THEN 1 ELSE bound END

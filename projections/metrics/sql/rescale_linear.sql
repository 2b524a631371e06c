-- `lo` becomes 0 and `hi` 100, and nothing goes beyond them.
CREATE TEMP MACRO IF NOT EXISTS rescale_linear(score, lo, hi) AS
CASE
    WHEN lo = hi THEN error('cannot rescale: the scores for 0 and for 100 must differ')
    -- `least` and `greatest` would turn a null into a limit.
    WHEN _metric_number(score) + lo + hi IS NOT NULL
        THEN least(100, greatest(0, (score::DOUBLE - lo) / (hi::DOUBLE - lo) * 100))
END

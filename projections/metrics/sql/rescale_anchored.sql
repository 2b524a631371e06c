-- `baseline` becomes 0 and `top` 100. Given a `super_anchor`, a second line runs on from `top`
-- through 200 there. A `top` below the baseline means that lower is better.
CREATE TEMP MACRO IF NOT EXISTS rescale_anchored(score, baseline, top, super_anchor := NULL) AS
CASE
    WHEN top <> baseline AND sign(super_anchor - top) <> sign(top - baseline)
        THEN error('cannot rescale: super_anchor must lie beyond top, as seen from baseline')
    WHEN sign(_metric_number(score) - top) = sign(super_anchor - top) AND top <> baseline
        THEN 100 + (score::DOUBLE - top) / (super_anchor::DOUBLE - top) * 100
    ELSE rescale_linear(score, baseline, top)
END

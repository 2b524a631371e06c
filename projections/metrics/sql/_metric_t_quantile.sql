-- The 97.5% point of Student's t, to within 1e-5. The series in 1/degrees (Cornish-Fisher, with
-- the normal's point put in) is poor for few degrees of freedom, so those come from a table.
CREATE TEMP MACRO IF NOT EXISTS _metric_t_quantile(degrees) AS
CASE WHEN degrees <= 10
    THEN ([
        12.706204736, 4.302652730, 3.182446305, 2.776445105, 2.570581836,
        2.446911851, 2.364624252, 2.306004135, 2.262157163, 2.228138852
    ]::DOUBLE[])[degrees]
    ELSE 1.959963985
        + (2.372271230 + (2.822498616 + (2.555849680 + 1.589534053 / degrees) / degrees) / degrees)
        / degrees
END

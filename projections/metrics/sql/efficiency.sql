-- Mean score over mean spending, among episodes that spent something. An episode with no score
-- still spent, so the two means have their own denominators: `scored` and `episodes`.
CREATE TEMP MACRO IF NOT EXISTS efficiency(
    source, spend := 'used_n_total_tokens', score := 'reward', by := NULL, per := 1
) AS TABLE
SELECT
    _keys.* EXCLUDE (_all),
    avg(_metric_number(COLUMNS([score]))) AS '\0',
    avg(_metric_number(COLUMNS([spend]))) AS '\0',
    CASE WHEN per > 0
        THEN avg(_value) / (avg(_metric_number(_axis)) / per)
        ELSE error('efficiency: per must be above 0, such as 1000')
    END AS reward_per_unit,
    count(_value) AS scored,
    count(*) AS episodes
FROM _metric_rows(source, "by", _metric_conditions("by"), spend, score)
WHERE _metric_number(_axis) > 0
GROUP BY _keys
ORDER BY _keys

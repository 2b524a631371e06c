-- What each episode contributes. Every mean, pass@k, comparison and page takes it from here.
WITH classified AS (
    SELECT
        grades.*,
        CASE
            WHEN status <> 'finished' THEN first_guess
            WHEN disqualified THEN 'disqualified'
            -- Some of its rewards pass and some do not, and the reader has chosen none.
            WHEN decided.category = 'wrong_answer' AND lacks_primary AND grading.any_passes THEN NULL
            -- Whatever a rule found, a try that lost files is not the agent's failure.
            WHEN restored_in_part AND found.counts THEN 'partial_restore'
            ELSE decided.category
        END AS failure_category,
        coalesce(is_undecided AND failure_category NOT IN ('partial_restore', 'disqualified'), false)
            AS is_undecided
    FROM grades
    LEFT JOIN decided USING (episode_id)
    LEFT JOIN categories AS found ON found.category = decided.category
),

counted AS (
    SELECT
        classified.*,
        status = 'finished' AND NOT excluded AND NOT superseded
            AND coalesce(categories.counts, true) AS counts,
        -- Where rewards can be negative, a zero would beat every real attempt.
        coalesce(no_submission_reward, least(0, min(grade) FILTER (is_valid AND NOT excluded)
            OVER (PARTITION BY task_digest, regraded_by))) AS lowest_reward,
        if(disqualified, map_from_entries(list_transform(
            map_entries(named), lambda entry: (entry.key, least(entry.value, 0))
        )), named) AS kept,
        -- Among trials that have only named rewards, the failures alone would make up a mean.
        bool_or(lacks_primary) OVER of_sweep AND count(recorded) OVER of_sweep = 0 AS has_no_scale
    FROM classified
    LEFT JOIN categories ON category = failure_category
    WINDOW of_sweep AS (PARTITION BY sweep)
)

SELECT
    episode_id, sweep, superseded, status, failure_category, is_undecided, counts, lacks_primary,
    lowest_reward,
    (name = 'reward' OR NOT is_verifiers) AS is_default_reward,
    if(logged_cause = 'verifier' AND lacks_primary, ending.cause, logged_cause) AS cause,
    least(grade, lowest_reward) AS reward_if_disqualified,
    CASE
        WHEN NOT counts OR lacks_primary OR has_no_scale THEN NULL
        WHEN disqualified THEN reward_if_disqualified
        WHEN failure_category IS NULL OR grade <> 0 THEN grade
        -- A verifier does not say whether its 0 was earned. After a crash or a timeout it was not.
        WHEN grade = 0 AND is_valid AND (failure_category = 'wrong_answer' OR NOT is_verifiers) THEN 0
        ELSE lowest_reward
    END AS reward,
    if(counts AND NOT is_void, kept, MAP {}) AS named_rewards,
    -- Before 0.26, Harbor counted every trial, and a missing reward as 0.
    logged_cause IS NOT NULL AND NOT excluded AND CASE
        WHEN disqualified THEN true
        WHEN failure_category = 'partial_restore' THEN false
        WHEN regrades = 0 AND ending.reward_valid IS NOT NULL THEN ending.reward_valid
        ELSE evidence = 'imported' OR logged_reward IS NOT NULL OR lacks_primary
    END AS harbor_counts,
    CASE WHEN harbor_counts AND NOT has_no_scale
        THEN coalesce(if(is_verifiers AND NOT disqualified, NULL, reward), if(disqualified, 0, recorded), 0)
    END AS harbor_reward,
    harbor_counts AND recorded IS NULL AND NOT lacks_primary AND NOT disqualified AS harbor_misses,
    if(harbor_counts, kept, MAP {}) AS harbor_rewards
FROM counted

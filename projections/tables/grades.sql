-- Each episode's grade by the chosen reward, and the category that follows from how it ended.
WITH placed AS (
    SELECT
        episode_id,
        arg_min(sweep, (superseded, NOT is_own, place)) AS sweep,
        bool_and(superseded) AS superseded
    FROM members
    GROUP BY episode_id
),

given AS (
    SELECT
        episode_id, placed.sweep, superseded, task_digest, regraded_by, evidence, excluded, regrades,
        has_scorer, success_threshold, no_submission_reward, ending,
        reward AS logged_reward,
        failure_category AS logged_category,
        cause AS logged_cause,
        -- A runner that was killed could not log its interruption.
        if(status = 'running' AND NOT (FROM is_live), 'interrupted', status) AS status,
        evidence IN ('reported', 'imported') AS is_verifiers,
        -- A task that never gives the chosen reward keeps its own.
        if(
            bool_or(map_contains(ending.rewards, (FROM chosen_reward))) OVER (PARTITION BY task),
            (FROM chosen_reward),
            'reward'
        ) AS name,
        -- Harbor averages the steps that were verified, which is no grade for the whole task.
        regrades = 0 AND (ending.unverified_step IS NOT NULL OR ending.cause = 'verifier') AS is_void,
        if(regrades > 0 AND ending.cause = 'verifier', 'completed', ending.cause) AS ended
    FROM results
    JOIN placed USING (episode_id)
),

graded AS (
    SELECT
        *,
        CASE
            WHEN NOT is_verifiers THEN logged_reward
            WHEN name <> 'reward' AND cardinality(ending.rewards) > 0
                THEN coalesce(ending.rewards[name], 0)
            ELSE ending.rewards['reward']
        END AS recorded,
        -- A live trial that is cut off is tried again whatever it scored, so its score says nothing.
        is_verifiers AND (is_void OR (evidence = 'reported' AND ended IN ('environment', 'provider')))
            AS is_dropped,
        if(is_dropped, NULL, recorded) AS grade,
        is_verifiers AND recorded IS NULL AND cardinality(ending.rewards) > 1 AS lacks_primary,
        is_verifiers AND has_scorer AND success_threshold IS NULL AS is_open_ended,
        if(is_verifiers, NOT (is_open_ended AND grade = 0), ending.is_valid) AS is_valid
    FROM given
)

SELECT
    *,
    CASE
        WHEN status IN ('cancelled', 'interrupted') THEN 'cancelled'
        WHEN NOT is_verifiers OR status <> 'finished' THEN logged_category
        WHEN if(is_open_ended, grade <> 0, grade >= coalesce(success_threshold, 1)) THEN NULL
        WHEN lacks_primary AND NOT is_dropped AND list_min(map_values(ending.rewards)) >= 1 THEN NULL
        WHEN logged_category <> 'verifier' AND grade IS NOT NULL THEN logged_category
        -- The agent's own failure stands, even if no reward came after it.
        WHEN ended <> 'completed' THEN ended
        WHEN grade IS NULL AND (is_dropped OR NOT lacks_primary) THEN 'verifier'
        ELSE 'wrong_answer'
    END AS first_guess
FROM graded

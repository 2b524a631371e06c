-- Each episode's grade by the chosen reward, and the category that follows from how it ended.
WITH placed AS (
    SELECT
        episode_id,
        arg_min(sweep, (superseded, NOT is_own, place)) AS sweep,
        bool_and(superseded) AS superseded
    FROM sweep_episodes
    GROUP BY episode_id
),

given AS (
    SELECT
        episode_id, placed.sweep, superseded, task_digest, regraded_by, evidence, excluded, regrades,
        has_scorer, success_threshold, no_submission_reward, ending, used_n_submissions,
        restored_in_part,
        reward AS logged_reward,
        failure_category AS logged_category,
        cause AS logged_cause,
        -- A runner that was killed could not log its interruption.
        if(status = 'running' AND NOT (FROM is_live), 'interrupted', status) AS status,
        evidence IN ('reported', 'imported') AS is_verifiers,
        -- A reward that stands alone is also logged as `reward`. Beside trials that give it among
        -- several, it is only a trial that lacks the others.
        cardinality(ending.rewards) = 2 AND map_contains(ending.rewards, 'reward')
            AND len(list_distinct(map_values(ending.rewards))) = 1
            AND list_has_any(map_keys(ending.rewards), flatten(
                list(DISTINCT map_keys(ending.rewards))
                    FILTER (NOT map_contains(ending.rewards, 'reward'))
                    OVER (PARTITION BY placed.sweep)
            )) AS is_partial,
        if(is_partial, map_from_entries(
            list_filter(map_entries(ending.rewards), lambda entry: entry.key <> 'reward')
        ), ending.rewards) AS named,
        -- The judge takes the highest score, so the 0 of an invalid one beats a negative.
        if(counts_best_score AND regrades = 0 AND reward = 0 AND NOT ending.is_valid,
            ending.best_negative, NULL) AS overlooked,
        bool_or(map_contains(ending.rewards, chosen)) OVER (PARTITION BY task) AS task_gives_chosen,
        chosen,
        -- Harbor averages the steps that were verified, which is no grade for the whole task.
        regrades = 0 AND (ending.unverified_step IS NOT NULL OR ending.cause = 'verifier') AS is_void,
        if(regrades > 0 AND ending.cause = 'verifier', 'completed', ending.cause) AS ended
    FROM results
    JOIN placed USING (episode_id)
    CROSS JOIN (SELECT (FROM chosen_reward) AS chosen)
),

graded AS (
    SELECT
        *,
        -- A task that has a `reward`, and never gives the chosen one, keeps its own.
        if(task_gives_chosen OR NOT map_contains(named, 'reward'), chosen, 'reward') AS name,
        CASE
            WHEN NOT is_verifiers THEN coalesce(overlooked, logged_reward)
            WHEN name <> 'reward' AND cardinality(named) > 0 THEN coalesce(named[name], 0)
            ELSE named['reward']
        END AS recorded,
        -- A live trial that is cut off is tried again whatever it scored, so its score says nothing.
        is_verifiers AND (is_void OR (evidence = 'reported' AND ended IN ('environment', 'provider')))
            AS is_dropped,
        if(is_dropped, NULL, recorded) AS grade,
        is_verifiers AND recorded IS NULL AND (cardinality(named) > 1 OR coalesce(is_partial, false))
            AS lacks_primary,
        is_verifiers AND has_scorer AND success_threshold IS NULL AS is_open_ended,
        if(is_verifiers, NOT (is_open_ended AND grade = 0), ending.is_valid OR overlooked IS NOT NULL)
            AS is_valid
    FROM given
)

SELECT
    *,
    CASE
        WHEN status IN ('cancelled', 'interrupted') THEN 'cancelled'
        WHEN overlooked >= coalesce(success_threshold, overlooked) THEN NULL
        -- Format 1 logged the 0 of no result as a success where the threshold is negative.
        WHEN evidence = 'judged' AND logged_category IS NULL AND grade = 0 AND NOT is_valid
            THEN if(used_n_submissions = 0, 'no_submission', 'invalid_submission')
        WHEN NOT is_verifiers OR status <> 'finished' THEN logged_category
        WHEN if(is_open_ended, grade <> 0, grade >= coalesce(success_threshold, 1)) THEN NULL
        WHEN lacks_primary AND NOT is_dropped AND list_min(map_values(named)) >= 1 THEN NULL
        WHEN logged_category <> 'verifier' AND grade IS NOT NULL THEN logged_category
        -- The agent's own failure stands, even if no reward came after it.
        WHEN ended <> 'completed' THEN ended
        WHEN grade IS NULL AND (is_dropped OR NOT lacks_primary) THEN 'verifier'
        ELSE 'wrong_answer'
    END AS first_guess
FROM graded

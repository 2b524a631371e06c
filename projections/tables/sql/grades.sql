-- Each episode's grade by the reward that the reader chose, and its category before any failure
-- rule is applied. Only a Harbor verifier gives several rewards, so any other grade is the fold's.
WITH named_sweeps AS (
    SELECT
        episode_id,
        arg_min(sweep, (superseded, NOT is_own, place)) AS sweep,
        bool_and(superseded) AS superseded
    FROM sweep_episodes
    GROUP BY episode_id
),

given AS (
    SELECT
        episode_id, named_sweeps.sweep, superseded, task_digest, regraded_by, evidence, excluded,
        disqualified, regrades, no_submission_reward, grading, ending, restored_in_part,
        reward AS logged_reward,
        cause AS logged_cause,
        if((FROM is_live), status, status_if_not_live) AS status,
        evidence IN ('reported', 'imported') AS is_verifiers,
        -- A reward that stands alone is also logged as `reward`. Beside trials that give it among
        -- several, it is only a trial that lacks the others.
        cardinality(ending.rewards) = 2 AND map_contains(ending.rewards, 'reward')
            AND len(list_distinct(map_values(ending.rewards))) = 1
            AND list_has_any(map_keys(ending.rewards), flatten(
                list(DISTINCT map_keys(ending.rewards))
                    FILTER (NOT map_contains(ending.rewards, 'reward'))
                    OVER (PARTITION BY named_sweeps.sweep)
            )) AS is_partial,
        if(is_partial, map_from_entries(
            list_filter(map_entries(ending.rewards), lambda entry: entry.key <> 'reward')
        ), ending.rewards) AS named,
        bool_or(map_contains(ending.rewards, chosen)) OVER (PARTITION BY task) AS task_gives_chosen,
        chosen,
        -- A regrade replaces a verifier that failed.
        if(regrades > 0 AND ending.cause = 'verifier', 'completed', ending.cause) AS ended
    FROM results
    JOIN named_sweeps USING (episode_id)
    CROSS JOIN (SELECT (FROM chosen_reward) AS chosen)
),

graded AS (
    SELECT
        *,
        -- A task that has a `reward`, and never gives the chosen one, keeps its own.
        if(task_gives_chosen OR NOT map_contains(named, 'reward'), chosen, 'reward') AS name,
        CASE
            WHEN NOT is_verifiers THEN grading.score
            WHEN name <> 'reward' AND cardinality(named) > 0 THEN coalesce(named[name], 0)
            ELSE named['reward']
        END AS recorded,
        is_verifiers AND grading.is_void AS is_void,
        if(is_void, NULL, recorded) AS grade,
        is_verifiers AND recorded IS NULL AND (cardinality(named) > 1 OR coalesce(is_partial, false))
            AS lacks_primary,
        if(is_verifiers, grade <> 0 OR grading.zero_is_valid, grading.is_valid) AS is_valid
    FROM given
)

SELECT
    *,
    CASE
        WHEN status IN ('cancelled', 'interrupted') THEN 'cancelled'
        WHEN NOT is_verifiers OR status <> 'finished' THEN grading.category
        WHEN list_contains(grading.passing_rewards, grade) THEN NULL
        WHEN lacks_primary AND NOT is_void AND grading.all_pass THEN NULL
        WHEN grading.category <> 'verifier' AND grade IS NOT NULL THEN grading.category
        -- The agent's own failure stands, even if no reward came after it.
        WHEN ended <> 'completed' THEN ended
        WHEN grade IS NULL AND (is_void OR NOT lacks_primary) THEN 'verifier'
        ELSE 'wrong_answer'
    END AS first_guess
FROM graded

-- The `chosen` episodes, each with a hash for its group: one in which a mean over tasks makes sense.
WITH labelled AS (
    SELECT
        * EXCLUDE (category, rank),
        hash(label, agent, agent_digest, model, settings, evidence, isolation, split) AS who,
        hash(budget_sec, budget_max_submissions, budget_max_tokens, budget_max_cost_usd) AS budget
    FROM chosen
    LEFT JOIN log.categories ON category = failure_category
    -- A fork shares its past with its source, so it is no attempt of its own.
    WHERE fork_of IS NULL
),

-- Where a task was edited and run again, its latest version counts.
current AS (
    FROM labelled
    JOIN (SELECT who, task, arg_max(task_digest, planned_at) AS latest FROM labelled GROUP BY ALL)
        USING (who, task)
    WHERE evidence = 'imported' OR task_digest = latest
),

-- Tasks bring budgets of their own. Only where one task was given several do they split a group.
gridded AS (
    SELECT who, max(budgets) > 1 AS is_grid
    FROM (SELECT who, count(DISTINCT budget) AS budgets FROM current GROUP BY who, task)
    GROUP BY who
)

SELECT
    hash(who, CASE WHEN is_grid THEN budget END) AS cohort,
    current.* EXCLUDE (who, budget, latest),
    is_grid,
    cause IS NOT NULL AND NOT excluded AS has_result,
    CASE WHEN has_result THEN coalesce(reward, 0) END AS harbor_reward,
    if(is_unfair, NULL, harbor_reward) AS fair_reward
FROM current
JOIN gridded USING (who)

-- Every try of every episode. A fork's clock, submissions and usage go on from its origin's.
WITH gathered AS (
    SELECT
        episode_id,
        try_number,
        any_value(body) FILTER (type = 'episode.started') AS started,
        arg_max(body, index) FILTER (type = 'trial.started') -> 'setup' AS setup,
        any_value(body) FILTER (type = 'agent.ended') AS ended,
        any_value(notes) FILTER (type = 'agent.ended') AS end_notes,
        any_value(body) FILTER (type = 'episode.graded') AS first_graded,
        arg_max(body, index) FILTER (type IN ('episode.graded', 'regrade.graded')) AS graded,
        arg_max(notes, index) FILTER (type IN ('episode.graded', 'regrade.graded')) AS grade_notes,
        arg_max(body, index) FILTER (type IN ('episode.sealed', 'regrade.graded')) AS sealed,
        count(*) FILTER (type = 'regrade.graded') AS regrades,
        arg_max(body, index) FILTER (type IN ('verdict', 'regrade.verdict')) ->> 'error' AS last_error,
        min(time) AS started_at,
        any_value(time) FILTER (type = 'episode.sealed') AS finished_at,
        count(*) FILTER (type = 'episode.resumed') AS resumes,
        list({
            category: 'partial_restore', rule: body ->> 'code', event: seq, file: NULL::VARCHAR,
            line: NULL::BIGINT, text: coalesce(notes ->> 'detail', notes ->> 'reason')
        }) FILTER (is_loss) AS losses,
        count(*) FILTER (type = 'submission')
            + coalesce(sum(len(reported_scores)), 0)::BIGINT AS submissions,
        max(t) AS t,
        max(score) FILTER (score < 0 AND (body ->> 'valid')::BOOLEAN) AS best_negative,
        greatest(max(score), max(list_max(reported_scores))) AS best
    FROM (
        -- Reading JSON is most of the work, so each body is asked only for what it can hold.
        SELECT
            *,
            CASE WHEN type <> 'verdict' THEN (body ->> 't')::DOUBLE END AS t,
            CASE WHEN type = 'verdict' THEN (body ->> 'score')::DOUBLE END AS score,
            CASE WHEN type = 'warning' THEN (body ->> 'code') IN (FROM loss_codes) END AS is_loss,
            CASE WHEN type = 'submissions.reported' THEN (body ->> '$.points[*][1]')::DOUBLE[] END
                AS reported_scores
        FROM events
        WHERE try_number IS NOT NULL
    )
    GROUP BY ALL
),

reports AS (
    SELECT episode_id, try_number, coalesce(body -> 'usage', body -> '$.origin.usage') AS usage
    FROM events
    WHERE type IN ('usage', 'episode.started')
),

used AS (
    SELECT
        episode_id,
        try_number,
        sum((usage ->> 'n_input_tokens')::BIGINT)::BIGINT AS input,
        sum((usage ->> 'n_output_tokens')::BIGINT)::BIGINT AS output,
        sum((usage ->> 'n_cache_tokens')::BIGINT)::BIGINT AS cache,
        round(fsum((usage ->> 'cost_usd')::DOUBLE), 12) AS cost
    FROM reports
    GROUP BY ALL
)

SELECT
    episode_id,
    try_number,
    started ->> 'sweep' AS sweep_id,
    (graded ->> 'reward')::DOUBLE AS reward,
    (first_graded ->> 'reward')::DOUBLE AS original_reward,
    regrades,
    json_merge_patch(
        coalesce(graded -> 'rewards', ended -> 'rewards', json_object()),
        json_object('reward', (graded ->> 'reward')::DOUBLE)
    ) AS rewards,
    greatest(best, (started ->> '$.origin.best.score')::DOUBLE) AS best,
    sealed ->> 'cause' AS cause,
    sealed ->> 'category' AS failure_category,
    ended ->> 'exception_type' AS exception_type,
    (ended ->> 'exit_code')::INTEGER AS exit_code,
    grade_notes ->> 'reason' AS reason,
    coalesce(grade_notes ->> 'detail', end_notes ->> 'detail') AS detail,
    setup,
    ended ->> '$.models[*]' AS served_models,
    resumes,
    (losses IS NOT NULL AND (resumes > 0 OR (started ->> '$.origin.source') IS NOT NULL))
        OR coalesce((started ->> '$.origin.follows_loss')::BOOLEAN, false) AS restored_in_part,
    coalesce(t, (started ->> '$.origin.t')::DOUBLE, 0) AS used_sec,
    submissions + coalesce((started ->> '$.origin.submissions')::BIGINT, 0) AS used_n_submissions,
    input AS used_n_input_tokens,
    output AS used_n_output_tokens,
    cache AS used_n_cache_tokens,
    coalesce(input + output, input, output) AS used_n_total_tokens,
    cost AS used_cost_usd,
    started_at,
    finished_at,
    -- For the tables that are made from this one.
    struct_pack(
        cause := ended ->> 'cause',
        detail := end_notes ->> 'detail',
        scorer_detail := grade_notes ->> 'detail',
        scorer_error := CASE WHEN (graded ->> 'reward') IS NULL THEN coalesce(graded ->> 'error', last_error) END,
        losses := list_sort(losses),
        best_negative := best_negative,
        is_valid := (graded ->> 'valid')::BOOLEAN,
        rewards := coalesce(graded -> 'rewards', ended -> 'rewards', '{}')::MAP(VARCHAR, DOUBLE),
        reward_valid := (ended ->> 'reward_valid')::BOOLEAN,
        unverified_step := ended ->> 'unverified_step',
        counts_by_policy := coalesce((ended ->> '$.error_policy.has_valid_reward')::BOOLEAN, false)
    ) AS ending
FROM gathered
JOIN used USING (episode_id, try_number)

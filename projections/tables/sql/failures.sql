-- Each episode that did not succeed, with all its markers. Those that decided come first.
WITH found AS (
    SELECT
        episode_id,
        list(marker ORDER BY rank, number, seq, n, line) FILTER (decides) AS evidence,
        list(marker ORDER BY rank, number, seq, n, line) FILTER (NOT decides) AS doubts
    FROM (
        SELECT *,
            {category: category, rule: rule, event: seq, file: file, line: line, text: text} AS marker
        FROM markers
    )
    GROUP BY ALL
),

disqualifications AS (
    SELECT
        episode_id,
        arg_max({
            category: 'disqualified', rule: author, event: seq, file: NULL::VARCHAR,
            line: NULL::BIGINT, text: reason
        }, seq) AS disqualification
    FROM corrections WHERE kind = 'disqualified'
    GROUP BY ALL
),

logged AS (
    SELECT
        episode_id,
        {
            category: first_guess,
            rule: 'how it ended',
            event: last_seq,
            file: NULL::VARCHAR,
            line: NULL::BIGINT,
            text: concat_ws(
                ': ',
                CASE
                    WHEN cause IS NULL THEN 'it never finished'
                    WHEN exception_type IS NOT NULL THEN exception_type
                    WHEN ending.cause = 'completed' AND grade IS NOT NULL THEN 'reward ' || grade
                    WHEN first_guess = 'wrong_answer' THEN 'rewards ' || to_json(ending.rewards)
                    WHEN cause = 'verifier' THEN 'no finite number was given as the reward'
                    ELSE cause
                END,
                'its step ' || ending.unverified_step || ' was not verified',
                nullif(reason, ''),
                if(length(said) > 400, left(said, 150) || ' ... ' || right(said, 250), said)
            ) || if(cause = 'agent_crash' AND used_n_total_tokens = 0, ' (it used no tokens)', '')
        } AS how_it_ended,
        ending.losses
    FROM (
        -- The command holds the whole instruction, which says nothing of why it failed.
        SELECT *, regexp_replace(detail, '(?s)^.*?\nstdout:', 'its output was') AS said
        FROM results
    )
    JOIN (SELECT episode_id, first_guess, grade FROM grades) USING (episode_id)
)

SELECT
    episode_id, sweep, task, agent, model, attempt, reward,
    category,
    if(is_undecided, 'unknown', fault) AS fault,
    if(episodes.evidence = 'imported', remedy_for_import, remedy) AS remedy,
    to_json(
        if(is_undecided, doubts, [])
        || if(disqualified, [disqualification], [])
        || if(category = 'partial_restore', coalesce(losses, []), [])
        || list_filter(coalesce(found.evidence, []), lambda m: m.category = category)
        || if(how_it_ended.category IS NULL AND disqualified, [], [how_it_ended])
        || list_filter(coalesce(found.evidence, []), lambda m: m.category <> category)
    ) AS evidence
FROM episodes
JOIN (SELECT episode_id, is_undecided FROM outcomes) USING (episode_id)
JOIN categories ON category = failure_category
JOIN logged USING (episode_id)
LEFT JOIN found USING (episode_id)
LEFT JOIN disqualifications USING (episode_id)
WHERE NOT excluded AND NOT superseded
ORDER BY rank, sweep, task, attempt, episode_id

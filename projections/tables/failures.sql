-- Each episode that did not succeed, with all its markers. Those that decided come first.
WITH found AS (
    SELECT
        episode_id,
        list(
            {category: category, rule: rule, event: seq, file: file, line: line, text: text}
            ORDER BY rank, seq, n, line, rule
        ) AS evidence
    FROM markers
    GROUP BY ALL
),

logged AS (
    SELECT
        episode_id,
        {
            category: coalesce(failure_category, 'cancelled'),
            rule: 'how it ended',
            event: last_seq,
            file: NULL::VARCHAR,
            line: NULL::BIGINT,
            text: concat_ws(
                ': ',
                CASE
                    WHEN cause IS NULL THEN 'it never finished'
                    WHEN exception_type IS NOT NULL THEN exception_type
                    WHEN cause = 'completed' THEN 'reward ' || reward
                    WHEN cause = 'verifier' THEN 'no finite number was given as the reward'
                    ELSE cause
                END,
                nullif(reason, ''),
                if(length(said) > 400, left(said, 150) || ' ... ' || right(said, 250), said)
            ) || if(cause = 'agent_crash' AND used_n_total_tokens = 0, ' (it used no tokens)', '')
        } AS ending
    FROM (
        -- The command holds the whole instruction, which says nothing of why it failed.
        SELECT *, regexp_replace(detail, '(?s)^.*?\nstdout:', 'its output was') AS said
        FROM results
    )
)

SELECT
    episode_id, sweep, task, agent, model, attempt, reward,
    category, fault, remedy,
    to_json(
        CASE
            WHEN ending.category = category THEN
                list_filter(coalesce(found.evidence, []), lambda m: m.category = category)
                || [ending]
                || list_filter(coalesce(found.evidence, []), lambda m: m.category <> category)
            ELSE coalesce(found.evidence, []) || [ending]
        END
    ) AS evidence
FROM episodes
JOIN categories ON category = failure_category
JOIN logged USING (episode_id)
LEFT JOIN found USING (episode_id)
WHERE NOT excluded
ORDER BY rank, sweep, task, attempt, episode_id

-- Each episode that did not succeed, with all its markers. Those that decided come first.
WITH found AS (
    SELECT
        episode_id,
        list(
            {category: category, rule: rule, event: seq, file: file, line: line, text: text}
            ORDER BY rank, seq, n, line, rule
        ) AS evidence
    FROM markers
    JOIN categories USING (category)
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
                    ELSE cause
                END,
                nullif(reason, ''),
                if(length(detail) > 400, left(detail, 150) || ' ... ' || right(detail, 250), detail)
            )
        } AS ending
    FROM results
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

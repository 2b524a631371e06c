-- The lines that failure rules read, for each episode that did not succeed.
-- An instruction, a command or a tool's output may speak of any error, so none is an `error`.
WITH failed AS (
    SELECT episode_id, tries - 1 AS try_number, cause, exception_type, detail, regrades, evidence
    FROM results
    WHERE failure_category IS NOT NULL
),

entries AS NOT MATERIALIZED (
    SELECT
        episode_id, seq, n, type, file, line, data, cause, regrades,
        regexp_matches(file, '(^|/)verifier/') AS is_verifiers
    FROM traces
    JOIN failed ON episode_id = subject AND traces.try_number = failed.try_number
),

last_steps AS (
    FROM entries
    WHERE starts_with(type, 'step.')
    QUALIFY n = max(n) OVER (PARTITION BY episode_id, file)
),

exceptions AS (
    SELECT
        episode_id, seq, n, file, cause,
        data ->> 'type' AS type,
        data ->> 'message' AS message,
        if((data ->> 'phase') = 'verifier', 'verifier', 'error') AS source
    FROM entries
    WHERE type = 'trial.exception'
        AND coalesce(data ->> 'phase', 'agent') IN ('agent', 'verifier')

    UNION ALL BY NAME

    -- Where there is no trace, the log has what the agent or the scorer ended with.
    SELECT
        episode_id, cause, exception_type AS type,
        if(cause = 'verifier' OR evidence = 'imported', '', 'Command failed' || chr(10) || 'stdout: ')
            || detail AS message,
        if(cause = 'verifier', 'verifier', 'error') AS source
    FROM failed
    ANTI JOIN entries USING (episode_id)
    WHERE cause NOT IN ('completed', 'environment')
),

texts (episode_id, seq, n, file, line, source, text, is_output, cause) AS (
    SELECT
        episode_id, seq, n, file, line,
        if(is_verifiers, 'verifier', 'error'), data ->> 'text', NOT is_verifiers, cause
    FROM entries
    WHERE type = 'trial.log' AND NOT (is_verifiers AND regrades > 0)

    UNION ALL

    SELECT
        episode_id, seq, n, file, NULL, source,
        concat_ws(': ', type, nullif(regexp_replace(message, '(?s)^(Command failed).*', '\1'), '')),
        false, cause
    FROM exceptions

    UNION ALL

    -- A failed command's message is the command, with the instruction in it, and then its output.
    SELECT
        episode_id, seq, n, file, NULL, source,
        unnest(string_split_regex(message, '\nstd(?:out|err): ')[2:]), true, cause
    FROM exceptions
    WHERE starts_with(message, 'Command failed')

    UNION ALL

    -- A harness shows the provider's refusal as a last message, for which no tokens were made.
    SELECT episode_id, seq, n, file, line, 'error', data ->> 'message', false, cause
    FROM last_steps
    WHERE type <> 'step.user' AND (data ->> 'step_id') <> '1' AND (
        (data ->> '$.metrics.completion_tokens') = '0'
        OR (data ->> 'model_name') = '<synthetic>'
        OR regexp_matches(data ->> 'message', '(?i)^\W*(API |LLM )?error\b')
        OR (
            (cause = 'agent_crash' OR type = 'step.system')
            AND (data ->> '$.metrics.completion_tokens') IS NULL
            AND length(data ->> 'message') < 300
        )
    )
),

lines AS (
    SELECT
        * EXCLUDE (text, line, parts),
        line + unnest(range(len(parts))) AS line,
        unnest(range(len(parts), 0, -1)) AS from_end,
        trim(regexp_replace(unnest(parts), '\x1b\[[0-9;]*[A-Za-z]|\r', '', 'g')) AS text
    FROM (SELECT *, string_split(rtrim(text, chr(10) || chr(13) || ' '), chr(10)) AS parts FROM texts)
),

-- Only how an agent's output ends: earlier errors were retried, or were the task's.
endings AS (
    SELECT *, regexp_matches(text, concat(
        '^(Assertion|Attribute|FileNotFound|Import|Index|Key|Memory|ModuleNotFound|Name|OS',
        '|Permission|Range|Recursion|Reference|Syntax|Type|Value|ZeroDivision)Error\b',
        '|Segmentation fault|^Killed$|^panic: '
    )) AS is_own_crash
    FROM lines
    WHERE is_output AND from_end <= 5 AND text <> 'None'
    -- What came before a crash of its own was not what ended it.
    QUALIFY is_own_crash OR NOT bool_or(is_own_crash) OVER (PARTITION BY episode_id)
),

clues (episode_id, source, text, file, line, seq, n) AS (
    SELECT episode_id, source, text, file, line, seq, n
    FROM lines
    WHERE NOT is_output

    UNION ALL

    SELECT episode_id, source, text, file, line, seq, n
    FROM endings
    WHERE
        CASE
            WHEN json_valid(text) THEN from_end = 1 AND (
                (text ->> 'type') IN ('error', 'turn.failed')
                OR starts_with(text ->> 'subtype', 'error')
                OR (text ->> 'is_error') = 'true'
            )
            -- A piece of a JSON event, cut at either end, may be a tool's output.
            ELSE cause IN ('agent_crash', 'provider') AND NOT regexp_matches(text, '^\{|^[^{]*":["{\[]')
        END

    UNION ALL

    SELECT
        episode_id, 'verifier',
        format('{} passed, {} failed', data ->> 'passed', data ->> 'failed'), file, line, seq, n
    FROM entries
    WHERE type = 'trial.tests'

    UNION ALL

    SELECT episode_id, 'error', data ->> 'error', file, line, seq, n
    FROM entries
    WHERE type = 'agent.end' AND (data ->> 'status') IS DISTINCT FROM 'success'

    UNION ALL

    SELECT
        episode_id, 'harness',
        concat(
            type,
            ' status=' || if(type = 'agent.end', data ->> 'status', NULL),
            ' missing=' || if(type = 'verification.failed', data -> 'missing', NULL),
            ': ' || unnest(if(len(reasons) > 0, reasons, [NULL]))
        ),
        file, line, seq, n
    FROM (
        SELECT *, CASE type
            WHEN 'verification.failed' THEN data ->> '$.reasons.*'
            WHEN 'agent.end' THEN [data ->> 'error']
        END AS reasons
        FROM entries
        WHERE type = 'agent.end' OR starts_with(type, 'verification.')
    )

    UNION ALL

    SELECT episode_id, 'agent', type || ' ' || data, file, line, seq, n
    FROM entries
    WHERE NOT starts_with(type, 'trial.') AND type NOT IN ('step.user', 'step.system')
)

FROM clues
WHERE text <> ''

-- The lines that failure rules read, for each of the `endings`.
-- An instruction, a command or a tool's output may speak of any error, so none is an `error`.
--   kind   'exception' for an exception's first line. Where a verifier's time ran out,
--          'installing' for a last line that installs, and 'cut off' for what follows all such.
--          'call' for what the gateway saw of the model call that the agent did not get past.
--   doubt  why a marker on this line may not decide: it is an 'earlier' error that may have been
--          retried; its agent 'stalled', but may have been at work; it names a 'gap' in the evidence
WITH entries AS NOT MATERIALIZED (
    SELECT
        episode_id, seq, n, type, file, line, data, cause, regrades, tokens,
        regexp_matches(file, '(^|/)verifier/') AS is_verifiers
    FROM traces
    JOIN endings ON episode_id = traces.subject AND traces.try_number = endings.try_number
),

exceptions AS (
    SELECT
        episode_id, seq, n, file,
        data ->> 'type' AS type,
        data ->> 'module' AS module,
        data ->> 'message' AS message,
        if((data ->> 'phase') = 'verifier', 'verifier', 'error') AS source,
        concat('steps/' || (data ->> 'step') || '/', 'verifier/') AS verifier_folder
    FROM entries
    WHERE type = 'trial.exception'
        AND coalesce(data ->> 'phase', 'agent') IN ('agent', 'verifier')
        AND NOT (source = 'verifier' AND regrades > 0)
        AND (data ->> 'was_overcome') IS NULL

    UNION ALL BY NAME

    -- Where no trial has left its files, the log has the end of the agent's output.
    SELECT
        episode_id, exception_type AS type, 'error' AS source,
        if(evidence = 'imported', '', 'Command failed' || chr(10) || 'stdout: ') || detail AS message
    FROM endings
    ANTI JOIN (FROM entries WHERE starts_with(type, 'trial.')) USING (episode_id)
    WHERE cause NOT IN ('completed', 'environment', 'verifier')
),

verifier_timeouts AS (
    SELECT episode_id, seq, n, file, verifier_folder
    FROM exceptions
    WHERE type = 'VerifierTimeoutError'
),

last_steps AS (
    FROM entries
    WHERE starts_with(type, 'step.')
    QUALIFY n = max(n) OVER (PARTITION BY episode_id, file)
),

texts (episode_id, seq, n, file, line, source, text, kind) AS (
    SELECT
        episode_id, entries.seq, entries.n, entries.file, line,
        if(is_verifiers, 'verifier', 'error'), data ->> 'text',
        CASE
            WHEN NOT is_verifiers THEN 'output'
            WHEN starts_with(entries.file, verifier_folder) THEN 'cut off'
        END
    FROM entries
    LEFT JOIN verifier_timeouts USING (episode_id)
    WHERE type = 'trial.log' AND NOT (is_verifiers AND regrades > 0)

    UNION ALL

    SELECT
        episode_id, seq, n, file, NULL, source,
        concat_ws(': ', type, nullif(regexp_replace(message, '(?s)^(Command failed).*', '\1'), '')),
        'exception'
    FROM exceptions

    UNION ALL

    -- Only its module tells Modal's NotFoundError from LiteLLM's.
    SELECT episode_id, seq, n, file, NULL, source, 'the exception is from ' || module, 'exception'
    FROM exceptions
    WHERE source = 'error'

    UNION ALL

    -- A failed command's message is the command, with the instruction in it, and then its output.
    SELECT
        episode_id, seq, n, file, NULL, source,
        unnest(string_split_regex(message, '\nstd(?:out|err): ')[2:]), 'output'
    FROM exceptions
    WHERE starts_with(message, 'Command failed')

    UNION ALL

    SELECT episode_id, NULL, NULL, NULL, NULL, 'verifier', scorer_detail, NULL
    FROM endings

    UNION ALL

    -- A harness shows the provider's refusal as a last message, for which no tokens were made.
    SELECT episode_id, seq, n, file, line, 'error', data ->> 'message', NULL
    FROM last_steps
    WHERE type <> 'step.user' AND (data ->> 'step_id') <> '1' AND (
        (data ->> '$.metrics.completion_tokens') = '0'
        OR (data ->> 'model_name') = '<synthetic>'
        OR regexp_matches(data ->> 'message', '(?i)^\W*(API |LLM )?error(:| code| \d|\W*$)')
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
        unnest(range(len(parts))) AS place,
        line + unnest(range(len(parts))) AS line,
        starts_with(unnest(parts), ' ') OR starts_with(unnest(parts), chr(9)) AS is_indented,
        trim(unnest(parts), ' ' || chr(9)) AS text
    FROM (
        SELECT *, row_number() OVER () AS text_id, string_split(
            -- Tracebacks quote source code, which may speak of any failure. Its lines are emptied.
            regexp_replace(
                regexp_replace(text, '\x1b\[[0-9;]*[A-Za-z]|\r', '', 'g'),
                '(?m)^(  File "[^\n]*", line \d+[^\n]*\n)    [^\n]*', '\1', 'g'
            ),
            chr(10)
        ) AS parts
        FROM texts
    )
),

-- pytest lists a failed test's source under its name, up to the output that it captured.
verifier_lines AS (
    FROM lines
    WHERE source = 'verifier'
    QUALIFY NOT coalesce((is_indented OR starts_with(text, '>')) AND starts_with(
        last_value(if(regexp_matches(text, '^(_+ .* _+|-{3,} .*-|={3,}.*=)$'), text, NULL) IGNORE NULLS)
            OVER (PARTITION BY text_id ORDER BY place),
        '_'
    ), false)
),

placed_verifier_lines AS (
    SELECT
        * EXCLUDE (kind, installed_at),
        CASE
            WHEN kind = 'exception' THEN if(place = 0, kind, NULL)
            WHEN kind IS NULL OR place < installed_at THEN NULL
            WHEN place IS DISTINCT FROM installed_at THEN kind
            WHEN place = max(place) OVER (PARTITION BY text_id) THEN 'installing'
        END AS kind
    FROM (
        SELECT *, max(place) FILTER (kind = 'cut off' AND regexp_matches(text, concat(
            '(?i)^(Get|Hit|Ign):\d|^\d+% \[',
            '|^(Collecting|Downloading|Unpacking|Setting up|Installing|Reading package)\b'
        ))) OVER (PARTITION BY text_id) AS installed_at
        FROM verifier_lines
        WHERE text <> ''
    )
),

outputs AS (
    SELECT
        *,
        count(*) OVER (PARTITION BY text_id) AS length,
        -- A stack or a JSON body belongs to the line above it.
        count(*) FILTER (NOT is_indented AND NOT regexp_matches(text, '^(at \S|Node\.js v|[\])}],?$)'))
            OVER (PARTITION BY text_id ORDER BY place ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)
            AS lines_after,
        regexp_matches(text, concat(
            '^(Assertion|Attribute|FileNotFound|Import|Index|Key|Memory|ModuleNotFound|Name|OS',
            '|Permission|Range|Recursion|Reference|Syntax|Type|Value|ZeroDivision)Error\b',
            '|Segmentation fault|^Killed$|^panic: '
        )) AS is_own_crash,
        regexp_matches(text, concat(
            '(?i)^(\W*\d[\d:.,TZ/ -]*)?\W*(API |LLM )?([\w.]*(error|exception)|fatal|panic)\b',
            '|: (command )?not found$|\bpanicked at\b|GLIBC\S+ not found|^\S*env: |used with root'
        )) AS is_error
    FROM lines
    WHERE kind = 'output' AND text NOT IN ('', 'None')
),

-- What came before a crash of the agent's own was not what ended it.
last_outputs AS (
    SELECT *, json_valid(text) AND starts_with(text, '{') AS is_json
    FROM (
        SELECT *, max(place) FILTER (is_own_crash AND lines_after < 5)
            OVER (PARTITION BY text_id) AS crashed_at
        FROM outputs
    )
    JOIN endings USING (episode_id)
    QUALIFY place >= crashed_at OR count(crashed_at) OVER (PARTITION BY episode_id) = 0
),

weighed_outputs AS (
    SELECT *, CASE
        WHEN is_json THEN CASE WHEN (lines_after = 0 OR coalesce(tokens, 0) = 0) AND (
            (text ->> 'type') IN ('error', 'turn.failed')
            OR starts_with(text ->> 'subtype', 'error')
            OR (text ->> 'is_error') = 'true'
            OR ((text ->> 'subtype') = 'api_retry' AND coalesce(tokens, 0) = 0)
        ) THEN 'ending' END
        -- A piece of a JSON event, cut at either end, may be a tool's output.
        WHEN regexp_matches(text, '^\{|^[^{]*":["{\[]') THEN NULL
        -- With no reply from its model, an agent has run no tool.
        WHEN tokens = 0 THEN 'ending'
        WHEN cause IN ('agent_crash', 'provider') THEN
            CASE WHEN lines_after < 5 THEN 'ending' WHEN is_error THEN 'earlier' END
        -- A pipe may have hidden its exit code.
        WHEN cause = 'completed' THEN CASE
            WHEN tokens IS NULL AND (is_error OR is_own_crash) AND (lines_after = 0 OR length < 20)
                THEN 'ending'
            WHEN lines_after = 0
                AND regexp_matches(text, '^(API Error|(openai|anthropic|litellm)\.[\w.]+Error)\b')
                THEN 'ending'
        END
        WHEN cause = 'timeout' AND tokens IS NULL AND submissions = 0 AND lines_after < 10
            THEN 'stalled'
    END AS weight
    FROM last_outputs
    -- These are answers of other servers than the model's.
    WHERE NOT (
        regexp_matches(text, '^(HTTP/\d|<|curl: )|localhost|127\.0\.0\.1|huggingface|github\.com')
        AND NOT regexp_matches(text, '/v1(beta)?/|/chat/|/messages|/responses')
    )
    -- Our own routes answer 429 to a submission that is one too many, or too soon.
    AND NOT (
        evidence = 'judged' AND submissions > 0 AND contains(text, '429')
        AND NOT regexp_matches(text, '(?i)rate.?limit|quota|API Error|Error code')
    )
),

gaps AS (
    SELECT episode_id, NULL AS seq, NULL AS n, NULL AS file,
        'there is no verifier log, so nothing shows whether its tests ran' AS text
    FROM endings
    ANTI JOIN (FROM entries WHERE is_verifiers) USING (episode_id)
    WHERE evidence = 'imported' AND cause = 'completed' AND has_rewards AND submissions = 0

    UNION ALL

    SELECT episode_id, seq, n, file,
        'the verifier ran out of time, and nothing shows whether the solution was what held it up'
    FROM verifier_timeouts

    UNION ALL

    SELECT episode_id, NULL, NULL, NULL,
        'the scorer ran out of ' || if(scorer_error = 'timeout', 'time', 'memory')
            || ', and nothing shows whether the submission was the cause'
    FROM endings
    WHERE scorer_error IN ('timeout', 'memory')
),

clues (episode_id, source, text, file, line, seq, n, kind, doubt) AS (
    SELECT episode_id, source, text, file, line, seq, n, if(place = 0, kind, NULL), NULL
    FROM lines
    WHERE source = 'error' AND kind IS DISTINCT FROM 'output'

    UNION ALL

    SELECT episode_id, source, text, file, line, seq, n, kind, NULL
    FROM placed_verifier_lines

    UNION ALL

    SELECT episode_id, source, text, file, line, seq, n, NULL, nullif(weight, 'ending')
    FROM weighed_outputs
    WHERE weight IS NOT NULL

    UNION ALL

    SELECT episode_id, 'error', failed_call, NULL, NULL, NULL, NULL, 'call', NULL
    FROM endings

    UNION ALL

    SELECT episode_id, 'error', exception_type || ': ' || detail, NULL, NULL, NULL, NULL, 'call', NULL
    FROM endings
    WHERE exception_type IN ('UnmeteredReplyError', 'UnpricedModelError')

    UNION ALL

    SELECT episode_id, 'verifier', text, file, NULL, seq, n, NULL, 'gap'
    FROM gaps

    UNION ALL

    SELECT
        episode_id, 'verifier',
        format('{} passed, {} failed', data ->> 'passed', data ->> 'failed'),
        file, line, seq, n, NULL, NULL
    FROM entries
    WHERE type = 'trial.tests' AND regrades = 0

    UNION ALL

    SELECT episode_id, 'error', data ->> 'error', file, line, seq, n, NULL, NULL
    FROM entries
    WHERE (type = 'agent.end' AND (data ->> 'status') IS DISTINCT FROM 'success')
        OR (type = 'llm.error' AND coalesce(tokens, 0) = 0 AND cause = 'timeout')

    UNION ALL

    SELECT episode_id, 'error', 'finish_reason: content_filter', file, line, seq, n, NULL, NULL
    FROM entries
    WHERE type IN ('llm.end', 'llm.error') AND cause <> 'completed'
    QUALIFY n = max(n) OVER (PARTITION BY episode_id)
        AND (data ->> 'finish_reason') = 'content_filter'

    UNION ALL

    SELECT
        episode_id, 'harness',
        concat(
            type,
            ' status=' || if(type = 'agent.end', data ->> 'status', NULL),
            ' missing=' || if(type = 'verification.failed', data -> 'missing', NULL),
            ': ' || unnest(if(len(reasons) > 0, reasons, [NULL]))
        ),
        file, line, seq, n, NULL, NULL
    FROM (
        SELECT *, CASE type
            WHEN 'verification.failed' THEN data ->> '$.reasons.*'
            WHEN 'agent.end' THEN [data ->> 'error']
        END AS reasons
        FROM entries
        WHERE type = 'agent.end' OR starts_with(type, 'verification.')
    )

    UNION ALL

    SELECT episode_id, 'agent', type || ' ' || data, file, line, seq, n, NULL, NULL
    FROM entries
    WHERE NOT starts_with(type, 'trial.') AND type NOT IN ('step.user', 'step.system')
)

SELECT clues.*, is_observed
FROM clues
JOIN endings USING (episode_id)
WHERE text <> '' AND NOT (source = 'error' AND counts_by_policy)

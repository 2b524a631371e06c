-- The submissions of each episode's last try. A fork's begin with those that it inherits.
WITH RECURSIVE starts AS (
    SELECT
        episode_id,
        try_number,
        body ->> '$.spec.fork.episode' AS source_id,
        (body ->> '$.spec.fork.index')::BIGINT AS source_index,
        (body ->> '$.origin.submissions')::BIGINT AS inherits
    FROM events
    WHERE type = 'episode.started'
),

-- Whose submissions an episode has, and below which number.
lineage (episode_id, made_by, try_number, below) AS (
    SELECT episode_id, episode_id, max(try_number), NULL::BIGINT
    FROM starts
    GROUP BY episode_id

    UNION ALL

    SELECT lineage.episode_id, source_id, snapshot.try_number, least(below, inherits)
    FROM lineage
    JOIN starts ON starts.episode_id = made_by AND starts.try_number = lineage.try_number
    JOIN events AS snapshot
        ON snapshot.episode_id = source_id
        AND snapshot.index = source_index
        AND snapshot.type = 'snapshot'
),

sent AS (
    SELECT episode_id AS made_by, try_number, (body ->> 'n')::BIGINT AS n, time, body
    FROM events
    WHERE type = 'submission'
),

verdicts AS (
    SELECT
        episode_id AS made_by,
        try_number,
        (body ->> 'n')::BIGINT AS n,
        (body ->> 'score')::DOUBLE AS score,
        body AS verdict,
        notes
    FROM events
    WHERE type = 'verdict'
),

-- A regrade that came to a grade has a verdict for each submission, right before that grade.
regraded AS (
    SELECT episode_id, (body ->> 'n')::BIGINT AS n, arg_max(body, index) AS new_verdict,
        arg_max(notes, index) AS new_notes
    FROM events
    JOIN (
        SELECT episode_id, try_number, max(index) AS graded_at
        FROM events
        WHERE type = 'regrade.graded'
        GROUP BY ALL
    ) USING (episode_id, try_number)
    JOIN lineage USING (episode_id, try_number)
    WHERE type = 'regrade.verdict' AND index < graded_at AND made_by = episode_id
    GROUP BY ALL
),

standing AS (
    SELECT
        episode_id, n, made_by, body, time, score AS original_score,
        coalesce(new_verdict, verdict) AS verdict,
        coalesce(new_notes, notes) AS notes
    FROM lineage
    JOIN sent USING (made_by, try_number)
    LEFT JOIN verdicts USING (made_by, try_number, n)
    LEFT JOIN regraded USING (episode_id, n)
    WHERE below IS NULL OR n < below
),

judged AS (
    SELECT
        episode_id,
        n,
        (body ->> 't')::DOUBLE AS t,
        (verdict ->> 'score')::DOUBLE AS score,
        original_score,
        notes ->> 'reason' AS reason,
        (verdict ->> 'valid')::BOOLEAN AS valid,
        verdict ->> 'error' AS error,
        notes ->> 'detail' AS detail,
        notes -> 'diagnostics' AS diagnostics,
        (body ->> 'size')::BIGINT AS size,
        made_by <> episode_id AS inherited,
        time
    FROM standing
),

-- From the log of a task's own judge.
reported AS (
    SELECT
        episode_id,
        (body ->> 'first')::BIGINT + unnest(range(json_array_length(body -> 'points')::BIGINT)) AS n,
        unnest((body ->> '$.points[*][0]')::DOUBLE[]) AS t,
        unnest((body ->> '$.points[*][1]')::DOUBLE[]) AS score,
        unnest((body ->> '$.points[*][1]')::DOUBLE[]) AS original_score,
        false AS inherited,
        time
    FROM events
    JOIN lineage USING (episode_id, try_number)
    WHERE type = 'submissions.reported' AND made_by = episode_id
)

SELECT
    episode_id,
    n,
    t,
    score,
    max(score) OVER (PARTITION BY episode_id ORDER BY n) AS best,
    * EXCLUDE (episode_id, n, t, score)
FROM (FROM judged UNION ALL BY NAME FROM reported)

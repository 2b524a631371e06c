-- The `unscaled` results, with their rewards on their tasks' own scales. Each of EdgeBench's is
-- straight between its anchors, on a plain or a logarithmic axis.
WITH given AS (
    SELECT episode_id, reward, unnest(from_json(rescale, '{
        "kind": "VARCHAR", "lower": "DOUBLE", "upper": "DOUBLE", "baseline": "DOUBLE",
        "expert": "DOUBLE", "rank30": "DOUBLE", "rank1": "DOUBLE", "super_anchor": "DOUBLE",
        "anchor_raw": "DOUBLE", "anchor_score": "DOUBLE"
    }'))
    FROM unscaled
    WHERE rescale IS NOT NULL AND cause IS NOT NULL
),

scales AS (
    SELECT
        episode_id,
        reward,
        kind,
        CASE
            WHEN kind = 'linear' THEN [lower, upper]
            WHEN kind = 'log1p_max' THEN [0, upper]
            WHEN kind = 'log_anchor' THEN [1, try(pow(anchor_raw, 100 / anchor_score))]
            WHEN kind IN ('log_max', 'log_min') THEN [baseline, expert]
            WHEN kind IN ('piecewise_max', 'piecewise_min', 'piecewise_log_min')
                THEN [baseline, rank30, rank1, super_anchor]
        END AS anchors,
        if(kind = 'log1p_max', baseline, 0) AS shift
    FROM given
),

pieces AS (
    SELECT
        *,
        unnest(anchors[:-2]) AS start,
        unnest(anchors[2:]) AS stop,
        unnest(if(len(anchors) = 2, [100], [20, 60, 20])) AS points
    FROM scales
    WHERE anchors IS NOT NULL
),

shares AS (
    SELECT episode_id, points, CASE
        WHEN reward IS NULL THEN 0 -- it is shown only if the failure counts
        -- Where less is better, a judge reports a failure as 0.
        WHEN reward <= 0 AND kind NOT IN ('linear', 'piecewise_max') THEN 0
        WHEN contains(kind, 'log')
            THEN try(ln((reward + shift) / (start + shift)) / ln((stop + shift) / (start + shift)))
        ELSE try((reward - start) / (stop - start))
    END AS share
    FROM pieces
),

totals AS (
    SELECT episode_id, sum(points * least(1, greatest(0, share))) AS rescaled_reward
    FROM shares
    GROUP BY episode_id
    HAVING bool_and(coalesce(isfinite(share), false))
)

SELECT * EXCLUDE (rescale) FROM unscaled LEFT JOIN totals USING (episode_id)

-- Each call that went through the gateway, in every try. One that a crash cut off has no reply.
WITH requests AS (
    SELECT episode_id, try_number, seq, time, unnest(from_json(body, '{
        "n": "BIGINT", "t": "DOUBLE", "api": "VARCHAR", "route": "VARCHAR", "host": "VARCHAR",
        "model": "VARCHAR", "waited_sec": "DOUBLE", "size": "BIGINT"
    }'))
    FROM other_events
    WHERE type = 'model.request'
),

replies AS (
    SELECT episode_id, try_number, coalesce(notes ->> 'detail', notes ->> 'reason') AS error,
        unnest(from_json(body, '{
            "n": "BIGINT", "status": "INTEGER", "fault": "VARCHAR", "model": "VARCHAR",
            "request_id": "VARCHAR", "n_cache_write_tokens": "BIGINT",
            "n_reasoning_tokens": "BIGINT", "price": "JSON", "first_byte_sec": "DOUBLE",
            "latency_sec": "DOUBLE", "usage": {
                "n_input_tokens": "BIGINT", "n_output_tokens": "BIGINT",
                "n_cache_tokens": "BIGINT", "cost_usd": "DOUBLE"
            }
        }'))
    FROM other_events
    WHERE type = 'model.reply'
)

SELECT
    episode_id,
    try_number,
    n,
    t,
    time,
    api,
    route,
    host,
    requests.model AS model_requested,
    replies.model AS model_answered,
    status,
    if(latency_sec IS NULL, 'no_reply', fault) AS fault,
    error,
    request_id,
    usage.n_input_tokens,
    usage.n_cache_tokens,
    n_cache_write_tokens,
    usage.n_output_tokens,
    n_reasoning_tokens,
    usage.cost_usd,
    price,
    waited_sec,
    first_byte_sec,
    latency_sec,
    size AS request_size
FROM requests
LEFT JOIN replies USING (episode_id, try_number, n)
ORDER BY seq

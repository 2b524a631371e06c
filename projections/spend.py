"""When tokens and dollars were spent."""

from typing import Literal

type Unit = Literal["tokens", "dollars"]

TRY_TOTALS: dict[Unit, str] = {"tokens": "used_n_total_tokens", "dollars": "used_cost_usd"}
_AMOUNTS: dict[Unit, str] = {
    "tokens": """list_sum([
        (body ->> '$.usage.n_input_tokens')::DOUBLE, (body ->> '$.usage.n_output_tokens')::DOUBLE
    ])""",
    "dollars": "(body ->> '$.usage.cost_usd')::DOUBLE",
}


def usage_so_far(episodes: str, unit: Unit) -> str:
    """A query for what each try had `used` at the `time` of each of its model calls, or else of its
    reports of usage. `episodes` is a query with a column `episode_id`.

    It never passes the try's total in the table `tries`, and has no rows where that is unknown.
    """
    return f"""
        SELECT episode_id, try_number, time, seq,
            least(sum(amount) OVER (PARTITION BY episode_id, try_number ORDER BY seq), total)
                AS used
        FROM (
            SELECT episode_id, try_number, seq, time, type, {_AMOUNTS[unit]} AS amount
            FROM events
            WHERE type IN ('usage', 'model.reply')
                AND episode_id IN (SELECT episode_id FROM ({episodes}))
        )
        JOIN (SELECT episode_id, try_number, model_calls, {TRY_TOTALS[unit]} AS total FROM tries)
            USING (episode_id, try_number)
        WHERE amount IS NOT NULL AND total IS NOT NULL
            AND type = if(model_calls > 0, 'model.reply', 'usage')
    """


def spending(episodes: str, unit: Unit) -> str:
    """A query for each `amount` that the episodes spent, with its `time`. They add up to the tries'
    totals: what no event places is put at its try's end, as is all of an imported trial's."""
    return f"""
        WITH spenders AS (SELECT episode_id, evidence, finished_at, planned_at FROM ({episodes})),
        logged AS ({usage_so_far("FROM spenders WHERE evidence <> 'imported'", unit)}),
        totals AS (
            SELECT episode_id, try_number, {TRY_TOTALS[unit]} AS used,
                if(evidence = 'imported', coalesce(spenders.finished_at, planned_at),
                    greatest(tries.finished_at, started_at, latest)) AS time
            FROM tries JOIN spenders USING (episode_id)
            LEFT JOIN (SELECT episode_id, try_number, max(time) AS latest FROM logged GROUP BY ALL)
                USING (episode_id, try_number)
            WHERE used IS NOT NULL
        )
        SELECT episode_id, time, used - lag(used, 1, 0) OVER in_order AS amount
        FROM (FROM logged UNION ALL BY NAME FROM totals)
        WINDOW in_order AS (PARTITION BY episode_id, try_number ORDER BY seq NULLS LAST)
    """

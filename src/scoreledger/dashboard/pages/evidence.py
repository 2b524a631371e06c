"""Where in an episode a failure's evidence is: at a step of its transcript, or a line of a log."""

from collections.abc import Sequence

from scoreledger.ledger.sql import literals
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record


def locate_evidence(database: Database, failures: Sequence[Record]) -> None:
    """Gives each marker of these rows of `failures` a `step` and an `is_in_log`.

    One that is in no step, such as how the agent ended, gets the last step before it. A
    disqualification is a person's word, and gets none.
    """
    if not failures:
        return
    own = f"episode_id IN ({literals(one['episode_id'] for one in failures)})"
    rows = database.rows(f"""
        WITH steps AS (SELECT episode_id, step, entry FROM transcripts WHERE {own}),
        marked AS (
            SELECT markers.*, type = 'trial.log' AS is_in_log
            FROM (SELECT episode_id, seq, n, line, text FROM log.markers WHERE {own}) AS markers
            JOIN (SELECT subject AS episode_id, seq, n, type FROM log.traces)
                USING (episode_id, seq, n)
        )
        SELECT marked.episode_id, seq, line, text, is_in_log, step
        FROM marked ASOF LEFT JOIN (
            SELECT episode_id, entry, min(step) AS step
            FROM steps WHERE entry IS NOT NULL GROUP BY ALL
        ) AS entered ON marked.episode_id = entered.episode_id AND n >= entry
        UNION ALL BY NAME
        SELECT episode_id, max(step) AS step FROM steps GROUP BY episode_id
    """).values
    places = {row[:4]: row[4:] for row in rows}
    for failure in failures:
        _, last_step = places.get((failure["episode_id"], None, None, None), (None, None))
        for one in failure["evidence"]:
            key = (failure["episode_id"], one["event"], one["line"], one["text"])
            is_in_log, step = places.get(key, (False, None))
            step = None if one["category"] == "disqualified" else step or last_step
            one |= {"is_in_log": bool(is_in_log), "step": step}

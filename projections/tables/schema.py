"""A log's tables: those that the layers hold in the schema `log`, and the public ones in `main`."""

from collections.abc import Sequence

import msgspec

from scoreledger.ledger.failures.classifier import (
    CLUES,
    DECIDED,
    categories_query,
    markers_query,
    own_rule,
)
from scoreledger.ledger.fold.sweep_groups import sweep_groups
from scoreledger.ledger.sql import literal, literals
from scoreledger.projections.failure_rules import OwnRules
from scoreledger.projections.selection import Selection
from scoreledger.projections.tables import segments
from scoreledger.projections.tables.as_of import AsOf, events_by
from scoreledger.projections.tables.catalog import Catalog, table_query
from scoreledger.projections.tables.loader import LoadedLog

TABLES = {
    "episodes": "each episode, as its last try stands",
    "tries": "each try, also those that were retried",
    "submissions": "each submission, with its score and the best so far",
    "failures": "each episode that did not succeed, with its evidence",
    "clues": "the lines that failure rules read",
    "agent_events": "what each agent and its harness wrote",
    "episode_tags": "each tag of each episode",
    "corrections": "disputes, regrades, exclusions and redactions",
    "snapshots": "each snapshot of an agent's files",
    "events": "every event on the log",
}
_VIEWS = ("episodes", "failures", "endings", "episode_usage", "agent_events", "episode_tags")
# Each needs the whole lab, and is read many times.
_WORKED_OUT_ONCE = ("sweep_episodes", "grades", "outcomes", "try_usage")
_PUBLIC = {
    "events": "SELECT * EXCLUDE (subject, is_secret) FROM log.events",
    "tries": """
        SELECT tries.* EXCLUDE (ending) REPLACE (
            usage.used_n_input_tokens AS used_n_input_tokens,
            usage.used_n_total_tokens AS used_n_total_tokens,
            usage.used_cost_usd AS used_cost_usd
        )
        FROM log.tries JOIN log.try_usage AS usage USING (episode_id, try_number)
        ORDER BY started_at, episode_id, try_number
    """,
    "clues": """
        SELECT episode_id, source, text, file, line
        FROM log.clues SEMI JOIN log.unsuccessful USING (episode_id)
        WHERE doubt IS NULL
        ORDER BY episode_id, n, line, text
    """,
}
_UNSUCCESSFUL = """
    SELECT episode_id, first_guess AS category FROM grades
    WHERE status = 'finished' AND first_guess IS NOT NULL
"""
# Planning the rules takes a third of a small lab's query.
_NO_MARKERS = """
    SELECT '' AS episode_id, 0 AS number, '' AS category, '' AS rule, [''] AS replaces,
        0::BIGINT AS seq, 0::BIGINT AS n, '' AS file, 0::BIGINT AS line, '' AS text, true AS decides
    LIMIT 0
"""
_GROUP_COLUMNS = """[{
    "name": "VARCHAR", "sweeps": ["VARCHAR"], "superseded": ["VARCHAR"],
    "job": {"planned": "BIGINT", "agents": "BIGINT"}
}]"""


def define_tables(
    catalog: Catalog,
    loaded: LoadedLog,
    own: OwnRules,
    as_of: AsOf | None,
    *,
    reward: str | None,
    for_others: bool,
) -> None:
    """`reward` names the one of a verifier's rewards that is the episode's."""
    raw, derived = _layers(catalog, loaded, as_of, for_others)
    queries = {table: segments.joined(raw, table) for table in segments.RAW}
    is_sorted = len(derived) == 1 and not (loaded.stretches or as_of)
    for table in segments.DERIVED:
        queries[table] = derived[0][table] if is_sorted else segments.stacked(derived, table)
    has_clues = loaded.cached or any(stretch.has_clues for stretch in loaded.stretches)
    found = queries["markers"] if has_clues else _NO_MARKERS
    queries["markers"] = f"""
        SELECT found.*, rank FROM ({found}) AS found JOIN categories USING (category)
    """
    if own.rules:  # they come before all else, in their file's order
        marked = markers_query(list(map(own_rule, own.rules)))
        queries["markers"] += f" UNION ALL SELECT *, number - {len(own.rules)} FROM ({marked})"
    queries |= {
        "categories": categories_query(own.categories),
        "is_live": f"SELECT {loaded.is_live or as_of is not None}",
        "chosen_reward": f"SELECT {literal(reward or 'reward')}",
        "clues": CLUES,
        "unsuccessful": _UNSUCCESSFUL,
        "decided": DECIDED,
    }
    catalog.add("log", queries | {table: table_query(table) for table in _VIEWS})
    once = {table: table_query(table) for table in _WORKED_OUT_ONCE}
    once["sweep_groups"] = _groups_query(catalog, loaded, queries["events"] if as_of else None)
    catalog.add("log", once, computed_once=True)
    catalog.add("main", {table: _PUBLIC.get(table, f"FROM log.{table}") for table in TABLES})


def narrowed_tables(selection: Selection) -> dict[str, str]:
    """Queries for the public tables, with nothing of any episode that is not selected."""
    chosen = literals(selection.episodes or ())
    sweeps = f"SELECT unnest(sweep_ids) FROM log.results WHERE {selection.condition}"
    if selection.plans is not None:  # other sweeps may plan the same episodes
        sweeps += f" INTERSECT {literals(selection.plans)}"
    events = f"""
        WITH chosen (id) AS ({chosen}), sweeps (id) AS ({sweeps})
        {_PUBLIC["events"]}
        WHERE (subject IS NULL OR subject IN (FROM chosen)) AND CASE
            WHEN starts_with(chain, 'episode.') THEN true
            WHEN starts_with(chain, 'sweep.') THEN split_part(chain, '.', 2) IN (FROM sweeps)
            WHEN type = 'sweep.repeated' THEN (body ->> 'sweep') IN (FROM sweeps)
            WHEN type = 'redaction' THEN list_has_any(body ->> '$.episodes[*]', ARRAY(FROM chosen))
            ELSE type IN ('lab.created', 'key.rotated', 'checkpoint')
        END
    """
    narrowed = {table: f"FROM main.{table} WHERE {selection.condition}" for table in TABLES}
    return narrowed | {"events": events}


def _groups_query(catalog: Catalog, loaded: LoadedLog, earlier_events: str | None) -> str:
    if earlier_events:
        asked_for = catalog.connection.execute(f"""
            SELECT coalesce(body ->> 'sweep', split_part(chain, '.', 2))
            FROM ({earlier_events}) WHERE type IN ('sweep.planned', 'sweep.repeated')
            GROUP BY ALL ORDER BY max(seq)
        """).fetchall()
        groups = sweep_groups(loaded.state(), (id_ for (id_,) in asked_for))
    elif loaded.cached and not loaded.stretches:  # so the fold need not be read back
        groups = loaded.cached.manifest.sweep_groups
    else:
        groups = sweep_groups(loaded.state())
    listed = f"from_json({literal(msgspec.json.encode(groups).decode())}, '{_GROUP_COLUMNS}')"
    return f"SELECT unnest({listed}, max_depth := 2)"


def _layers(
    catalog: Catalog, loaded: LoadedLog, as_of: AsOf | None, for_others: bool
) -> tuple[Sequence[segments.SegmentTables], Sequence[segments.SegmentTables]]:
    """The raw ones, and the derived."""
    derived = loaded.cached.layers() if loaded.cached else []
    raw = list(derived)
    for number, stretch in enumerate(loaded.stretches):
        staged = segments.raw_layer(stretch, loaded.state())
        raw.append(segments.in_memory(catalog, staged, f"stretch{number}"))
    touched = {id_ for stretch in loaded.stretches for id_ in stretch.touched}
    if for_others and (secretive := _with_secret_notes(catalog, raw)):
        raw = list(map(segments.without_secret_notes, raw))
        touched |= secretive | {id_ for id_, spec in loaded.state().specs.items() if spec.fork}
    if as_of:
        size = events_by(as_of, catalog.connection, segments.joined(raw, "events"))
        raw = [{t: f"FROM ({segments.joined(raw, t)}) WHERE seq < {size}" for t in segments.RAW}]
        return raw, [segments.derive(catalog, raw, None)]
    if loaded.stretches or touched:
        only = segments.with_ancestors(touched, loaded.state()) if derived else None
        derived.append(segments.derive(catalog, raw, only))
    return raw, derived


def _with_secret_notes(catalog: Catalog, raw: Sequence[segments.SegmentTables]) -> set[str]:
    query = f"SELECT DISTINCT subject FROM ({segments.joined(raw, 'events')}) WHERE is_secret"
    return {id_ for (id_,) in catalog.connection.execute(query).fetchall()}

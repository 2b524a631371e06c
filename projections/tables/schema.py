"""Defines a log's tables: the public ones in the schema `main`, and what they rest on in `log`.

    events, the fold's rows -> tries -> results -> grades -> outcomes -> episodes, failures

Up to `results`, an episode's rows depend on that episode alone, so they can be cached. The rest
also depends on the lab's other episodes, its failure rules and the reward that the reader chose.
"""

import weakref
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import partial

import msgspec

from scoreledger.errors import InputError
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.failures.classifier import (
    CLUES,
    DECIDED,
    categories_query,
    markers_query,
    own_rule,
)
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.sweep_membership import SweepGroup, sweep_groups
from scoreledger.ledger.fold.sweeps import Sweep
from scoreledger.ledger.merkle import MerkleTree
from scoreledger.ledger.sql import Connection, literal, literals
from scoreledger.ledger.verifier import rewritten
from scoreledger.projections.failure_rules import OwnRules
from scoreledger.projections.review.own_rules import FlagRule, own_findings_query
from scoreledger.projections.selection import Selection
from scoreledger.projections.tables.fold_rows import fold_rows
from scoreledger.projections.tables.lazy_tables import Catalog, Queries, table_query
from scoreledger.projections.tables.loader import WORTH_CACHING, LoadedLog
from scoreledger.projections.tables.parquet_files import as_temporary_parquet
from scoreledger.projections.tables.segments import (
    EPISODE_TABLES,
    LOG_TABLES,
    LogSegment,
    concatenated,
    episode_tables,
    latest_rows,
    read_events,
    whole_log,
)
from scoreledger.projections.tables.transcript_rows import add_transcripts, with_times

type AsOf = Note | datetime


TABLES = {
    "episodes": "each episode, as its last try stands",
    "tries": "each try, also those that were retried",
    "submissions": "each submission, with its score, the best so far and the spending so far",
    "model_calls": "each call to a model, with its tokens, cost and timing",
    "failures": "each episode that did not succeed, with its evidence",
    "clues": "the lines that failure rules read",
    "agent_events": "what each agent and its harness wrote",
    "transcripts": "each message of each episode: prompts, the model's words, commands, outputs",
    "tool_calls": "each call of a tool, with its output, in one form for all agents",
    "flags": "each sign of cheating that a rule or a model has found",
    "reviews": "each verdict of a model on a transcript",
    "episode_tags": "each tag of each episode",
    "corrections": "disputes, regrades, exclusions, disqualifications and redactions",
    "snapshots": "each snapshot of an agent's files",
    "events": "every event on the log",
}
_VIEWS = (
    *("episodes", "failures", "endings", "episode_usage"),
    *("model_calls", "tool_calls", "agent_events", "episode_tags", "reviews", "review_status"),
)
# Each needs the whole lab, and is read many times.
_COMPUTED_ONCE = ("sweep_episodes", "grades", "outcomes", "try_usage", "flags")
_PUBLIC = {
    "events": """
        SELECT * EXCLUDE (subject, is_secret, used_tokens, used_usd, alias) FROM log.events
    """,
    "tries": """
        SELECT tries.* EXCLUDE (grading, ending) REPLACE (
            usage.used_n_input_tokens AS used_n_input_tokens,
            usage.used_n_total_tokens AS used_n_total_tokens,
            usage.used_cost_usd AS used_cost_usd
        )
        FROM log.tries JOIN log.try_usage AS usage USING (episode_id, try_number)
        ORDER BY started_at, episode_id, try_number
    """,
    "transcripts": with_times("FROM log.messages"),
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
_OPEN_FLAGS = """
    SELECT episode_id, count(*) AS open_flags FROM flags WHERE status = 'open' GROUP BY ALL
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
_HASHES_AT_ONCE = 100_000


def define_tables(
    catalog: Catalog,
    loaded: LoadedLog,
    own: OwnRules,
    own_flags: Sequence[FlagRule],
    as_of: AsOf | None,
    *,
    reward: str | None,
    for_others: bool,
) -> None:
    """`reward` names the one of a verifier's rewards that is the episode's."""
    stored, groups = _stored_tables(catalog, loaded, as_of, for_others)
    has_clues = loaded.cache or any(segment.has_clues for segment in loaded.segments)
    views = {
        "markers": _ranked_markers(stored["markers"] if has_clues else _NO_MARKERS, own),
        "categories": categories_query(own.categories),
        "is_live": f"SELECT {loaded.is_live or as_of is not None}",
        "chosen_reward": f"SELECT {literal(reward or 'reward')}",
        "messages": "FROM transcripts UNION ALL FROM unfinished_transcripts",
        "clues": CLUES,
        "unsuccessful": _UNSUCCESSFUL,
        "decided": DECIDED,
        "open_flags": _OPEN_FLAGS,
        "own_findings": own_findings_query(own_flags),
    }
    catalog.add("log", stored | views | {table: table_query(table) for table in _VIEWS})
    add_transcripts(catalog, "log", "unfinished_transcripts", None, of_finished=False)
    listed = f"from_json({literal(msgspec.json.encode(groups).decode())}, '{_GROUP_COLUMNS}')"
    once = {table: table_query(table) for table in _COMPUTED_ONCE}
    once["sweep_groups"] = f"SELECT unnest({listed}, max_depth := 2)"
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
            ELSE type IN ('lab.created', 'key.rotated', 'checkpoint', 'receipt')
        END
    """
    narrowed = {table: f"FROM main.{table} WHERE {selection.condition}" for table in TABLES}
    return narrowed | {"events": events}


def _stored_tables(
    catalog: Catalog, loaded: LoadedLog, as_of: AsOf | None, for_others: bool
) -> tuple[dict[str, str], Sequence[SweepGroup]]:
    """The segments' tables as one, and the groups of sweeps that go with them."""
    cached = loaded.cache.segments() if loaded.cache else []
    log = cached + [
        _segment_tables(catalog, f"segment{number}", segment, loaded.state().redacted)
        for number, segment in enumerate(loaded.segments)
    ]
    outdated = {id_ for segment in loaded.segments for id_ in segment.touched}
    if for_others and (secretive := _episodes_with_secret_notes(catalog, log)):
        log = list(map(_without_secret_notes, log))
        outdated |= secretive | {id_ for id_, spec in loaded.state().specs.items() if spec.fork}
    queries = whole_log(log)
    if loaded.cache and not (loaded.segments or outdated or as_of):
        # The fold need not even be read back. A single segment is in order already.
        for table in EPISODE_TABLES:
            queries[table] = cached[0][table] if len(cached) == 1 else latest_rows(cached, table)
        return queries, loaded.cache.manifest.sweep_groups
    state = loaded.state()
    if as_of:
        size = _count_events_by(as_of, catalog.connection, catalog.prepare(queries["events"]))
        queries = {table: f"FROM ({query}) WHERE seq < {size}" for table, query in queries.items()}
        state, cached = _fold_again(catalog.connection, queries["events"], state), []
    with fold_rows(state, outdated if cached else None) as fold:
        fresh = episode_tables(catalog, queries, fold, has_all_episodes=not cached)
    queries |= {table: latest_rows([*cached, fresh], table) for table in EPISODE_TABLES}
    return queries, sweep_groups(state)


def _segment_tables(
    catalog: Catalog, schema: str, segment: LogSegment, redacted: Iterable[str]
) -> Queries:
    """Those of a large segment are kept on disk, and each is made only if a query reads it."""
    queries = segment.log_tables(redacted)
    if segment.size < WORTH_CACHING:
        return catalog.load(schema, {table: queries[table] for table in LOG_TABLES})
    weakref.finalize(catalog.connection, segment.take_files().close)
    for table, query in queries.items():
        catalog.add_derived(schema, table, partial(as_temporary_parquet, query))
    return {table: f"FROM {schema}.{table}" for table in queries}


def _count_events_by(as_of: AsOf, connection: Connection, events: str) -> int:
    """How many of the `events`, which are a whole log's, there were by then."""
    if isinstance(as_of, datetime):
        time = as_of.astimezone(UTC).replace(tzinfo=None)
        # Chains land a little out of order, and only a prefix of the log is consistent.
        first_later = f"min(seq) FILTER (time > '{time.isoformat()}')"
        query = f"SELECT coalesce({first_later}, max(seq) + 1), min(time) FROM ({events})"
        [(size, start)] = connection.execute(query).fetchall()
        if not size:
            raise InputError(
                f"the log begins at {start:%Y-%m-%dT%H:%M:%S} UTC, after "
                f"{time:%Y-%m-%dT%H:%M:%S}: give a later time"
            )
        return int(size)
    logged = f"SELECT body ->> 'text' FROM ({events}) WHERE type = 'checkpoint' LIMIT 1"
    for (text,) in connection.execute(logged).fetchall():
        if Note.parse(text, "a logged checkpoint").checkpoint.ledger != as_of.checkpoint.ledger:
            raise InputError(f"{as_of.place} is a checkpoint of another lab: give this lab's")
    size, tree = as_of.checkpoint.size, MerkleTree()
    connection.execute(f"SELECT unhex(hash) FROM ({events}) WHERE seq < {size} ORDER BY seq")
    while hashes := connection.fetchmany(_HASHES_AT_ONCE):
        for (leaf,) in hashes:
            tree.append(leaf)
    if tree.size < size:
        raise InputError(
            f"{as_of.place} covers {size:,} events, and this log has {tree.size:,}: "
            "it is of another lab, or this copy is older or partial"
        )
    if tree.root() != as_of.checkpoint.root:
        raise rewritten(as_of)
    return size


def _fold_again(connection: Connection, events: str, latest: LabState) -> LabState:
    """The fold of `events`, which are the first of those that gave `latest`."""
    state = LabState(held=latest.held)
    # What a partial bundle leaves out of its plans is in no row of `events`.
    for sweep_id, sweep in latest.sweeps.items():
        left_out = {id_: spec for id_, spec in sweep.specs.items() if id_ not in latest.specs}
        state.sweeps[sweep_id] = Sweep(specs=left_out, withheld=sweep.withheld)
    for event in read_events(connection, events):
        state.apply(event)
    return state


def _episodes_with_secret_notes(catalog: Catalog, log: Sequence[Queries]) -> set[str]:
    query = f"SELECT DISTINCT subject FROM ({concatenated(log, 'events')}) WHERE is_secret"
    return {id_ for (id_,) in catalog.connection.execute(catalog.prepare(query)).fetchall()}


def _without_secret_notes(segment: Queries) -> Queries:
    """As a bundle has them."""
    notes = """if(is_secret, '{"reason":"[withheld]"}'::JSON, notes) AS notes"""
    return {
        table: f"SELECT * REPLACE ({notes}) FROM ({query})" if table.endswith("events") else query
        for table, query in segment.items()
    }


def _ranked_markers(built_in: str, own: OwnRules) -> str:
    query = f"SELECT found.*, rank FROM ({built_in}) AS found JOIN categories USING (category)"
    if own.rules:  # they come before all else, in their file's order
        marked = markers_query(list(map(own_rule, own.rules)))
        query += f" UNION ALL SELECT *, number - {len(own.rules)} FROM ({marked})"
    return query

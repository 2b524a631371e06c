"""A log's tables: those that the layers hold in the schema `log`, and the public ones in `main`."""

from collections.abc import Sequence

from scoreledger.projections import layers
from scoreledger.projections.as_of import AsOf, events_by
from scoreledger.projections.catalog import Catalog
from scoreledger.projections.failures.categories import categories_query
from scoreledger.projections.failures.rules import NO_MARKERS, OwnRules, markers_query
from scoreledger.projections.loading import Loaded
from scoreledger.projections.sql import table_query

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
_MADE_ON_READING = ("episodes", "failures", "clues", "agent_events", "episode_tags")


def define_tables(
    catalog: Catalog, loaded: Loaded, own: OwnRules, as_of: AsOf | None, *, for_others: bool
) -> None:
    raw, derived = _layers(catalog, loaded, as_of, for_others)
    queries = {table: layers.joined(raw, table) for table in layers.RAW}
    is_sorted = len(derived) == 1 and not (loaded.stretches or as_of)
    for table in layers.DERIVED:
        queries[table] = derived[0][table] if is_sorted else layers.stacked(derived, table)
    has_clues = loaded.cached or any(stretch.has_clues for stretch in loaded.stretches)
    found = queries["markers"] if has_clues else NO_MARKERS
    queries["markers"] = f"FROM ({found}) JOIN categories USING (category)"
    if own.rules:  # they come before all else, in their file's order
        ranked = f"SELECT *, number - {len(own.rules)} AS rank FROM ({markers_query(own.rules)})"
        queries["markers"] += f" UNION ALL BY NAME {ranked}"
    queries["categories"] = categories_query(own.categories)
    queries["is_live"] = f"SELECT {loaded.is_live or as_of is not None}"
    catalog.add("log", queries | {table: table_query(table) for table in _MADE_ON_READING})
    public = {table: f"FROM log.{table}" for table in TABLES}
    public["events"] = "SELECT * EXCLUDE (subject, is_secret) FROM log.events"
    public["clues"] = "SELECT * EXCLUDE (seq, n) FROM log.clues ORDER BY episode_id, n, line, text"
    catalog.add("main", public)


def _layers(
    catalog: Catalog, loaded: Loaded, as_of: AsOf | None, for_others: bool
) -> tuple[Sequence[layers.Layer], Sequence[layers.Layer]]:
    """The raw ones, and the derived."""
    derived = loaded.cached.layers() if loaded.cached else []
    raw = list(derived)
    for number, stretch in enumerate(loaded.stretches):
        staged = layers.raw_layer(stretch, loaded.state())
        raw.append(layers.in_memory(catalog, staged, f"stretch{number}"))
    touched = {id_ for stretch in loaded.stretches for id_ in stretch.touched}
    if for_others and (secretive := _with_secret_notes(catalog, raw)):
        raw = list(map(layers.without_secret_notes, raw))
        touched |= secretive | {id_ for id_, spec in loaded.state().specs.items() if spec.fork}
    if as_of:
        size = events_by(as_of, catalog.connection, layers.joined(raw, "events"))
        raw = [{t: f"FROM ({layers.joined(raw, t)}) WHERE seq < {size}" for t in layers.RAW}]
        return raw, [layers.derive(catalog, raw, None)]
    if loaded.stretches or touched:
        only = layers.with_ancestors(touched, loaded.state()) if derived else None
        derived.append(layers.derive(catalog, raw, only))
    return raw, derived


def _with_secret_notes(catalog: Catalog, raw: Sequence[layers.Layer]) -> set[str]:
    query = f"SELECT DISTINCT subject FROM ({layers.joined(raw, 'events')}) WHERE is_secret"
    return {id_ for (id_,) in catalog.connection.execute(query).fetchall()}

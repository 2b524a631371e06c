"""A log's events and traces in DuckDB, one segment of the log at a time."""

import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import aclosing
from typing import Any, NamedTuple, Self

import msgspec

from scoreledger.errors import VerificationError
from scoreledger.ledger import events as ev
from scoreledger.ledger.bundle.scope import may_reveal_hidden_data
from scoreledger.ledger.causes import LOSS_CODES
from scoreledger.ledger.failures.classifier import CLUES, built_in_rules, markers_query
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.payloads import PayloadReader, read_ahead
from scoreledger.ledger.records import Record
from scoreledger.ledger.sql import literal, literals
from scoreledger.ledger.traces import MAX_BATCH_BYTES, unpack
from scoreledger.projections.tables.catalog import Catalog, table_query

# Hands verified events and traces to DuckDB as NDJSON, some 200 times faster than inserting rows.
#
# Bodies are encoded anew from the decoded events. The stored bytes could hold a key twice, and
# DuckDB would then take the first where the fold took the last.

_EVENT_COLUMNS = {
    "seq": "BIGINT",
    "time": "BIGINT",
    "chain": "VARCHAR",
    "index": "BIGINT",
    "subject": "VARCHAR",
    "try_number": "INTEGER",
    "type": "VARCHAR",
    "body": "JSON",
    "notes": "JSON",
    "notes_ref": "VARCHAR",
    "hash": "VARCHAR",
    "is_secret": "BOOLEAN",
}
_TRACE_COLUMNS = {
    "seq": "BIGINT",
    "subject": "VARCHAR",
    "try_number": "INTEGER",
    "n": "BIGINT",
    "type": "VARCHAR",
    "file": "VARCHAR",
    "line": "BIGINT",
    "time": "DOUBLE",
    "step": "BIGINT",
    "data": "JSON",
}
_NOTE_FIELDS = {
    name: next((field for field in fields if field in ev.ALWAYS_INLINE), None)
    for name, fields in ev.PAYLOAD_FIELDS.items()
}
_EventRow: Any = msgspec.defstruct("_EventRow", list(_EVENT_COLUMNS), gc=False)
_TraceRow: Any = msgspec.defstruct("_TraceRow", list(_TRACE_COLUMNS), gc=False)
_WITH_A_CAUSE = (ev.EpisodeSealed, ev.RegradeGraded)
_ROWS_AT_ONCE = 256

_decode_notes = msgspec.json.Decoder(ev.Notes).decode
_encoder = msgspec.json.Encoder()


class _Batch(NamedTuple):
    seq: int
    episode_id: str
    try_number: int | None
    trace: ev.Trace


class LogSegment:
    """Consecutive events of the log, from `start` to before `end`."""

    def __init__(self, start: int) -> None:
        self.start = self.end = start
        self.touched: set[str] = set()  # the episodes whose rows they may change
        self.has_clues = False  # for failure rules
        self._rows: list[object] = []
        self._batches: list[_Batch] = []

    def __enter__(self) -> Self:
        self._events = tempfile.NamedTemporaryFile()
        self._traces = tempfile.NamedTemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        self._events.close()
        self._traces.close()

    @property
    def size(self) -> int:
        """In events and trace entries."""
        return self.end - self.start + sum(batch.trace.count for batch in self._batches)

    def add(self, record: Record, event: ev.Event, state: LabState) -> None:
        seq, type_, body, subject, try_number = self.end, event.type, event.body, None, None
        self.end += 1
        if event.chain.startswith("episode."):
            self.touched.add(subject := event.chain.removeprefix("episode."))
            if tries := state.episodes[subject].tries:
                try_number = len(tries) - 1
            if isinstance(body, ev.Trace):
                self._batches.append(_Batch(seq, subject, try_number, body))
                self.has_clues = True
            elif isinstance(body, _WITH_A_CAUSE):
                self.has_clues |= body.cause != "completed"
            elif isinstance(body, ev.EpisodeImported):
                self.has_clues = True  # if only that it has no verifier log
        elif isinstance(body, ev.SweepEpisode):
            if body.spec.id not in state.specs:
                return  # a partial bundle has its plan, but not what became of it
            self.touched.add(subject := body.spec.id)
        elif isinstance(body, ev.Redaction):
            self.touched.update(filter(state.specs.__contains__, body.episodes))
        field = _NOTE_FIELDS[type_]
        ref = field and getattr(body, field)
        notes = _notes(event, field, ref) if ref else None
        place = (seq, record.envelope.time, event.chain, event.index, subject, try_number)
        is_secret = bool(ref) and may_reveal_hidden_data(event, state)
        self._rows.append(_EventRow(*place, type_, body, notes, ref, event.hash, is_secret))
        if len(self._rows) == _ROWS_AT_ONCE:
            self._write_rows()

    async def finish(self, blobs: PayloadReader) -> None:
        """For when the log has been verified, and it is known what was redacted."""
        batches = [one for one in self._batches if one.trace.entries_ref not in blobs.redacted]
        refs = (batch.trace.entries_ref for batch in batches)
        async with aclosing(read_ahead(refs, blobs.get)) as contents:
            for batch in batches:
                self._traces.write(_encoder.encode_lines(_rows(batch, await anext(contents))))
        self._write_rows()
        self._events.flush()
        self._traces.flush()

    def _write_rows(self) -> None:
        self._events.write(_encoder.encode_lines(self._rows))
        self._rows.clear()

    @property
    def staged_events(self) -> str:
        return _query(self._events.name, _EVENT_COLUMNS)

    @property
    def staged_traces(self) -> str:
        return _query(self._traces.name, _TRACE_COLUMNS)


def _query(path: str, columns: dict[str, str]) -> str:
    longest = MAX_BATCH_BYTES + 2**16
    return f"read_ndjson({literal(path)}, columns = {columns}, maximum_object_size = {longest})"


def _rows(batch: _Batch, content: bytes) -> Iterable[object]:
    for n, one in enumerate(unpack(content), start=batch.trace.first):
        place = (batch.seq, batch.episode_id, batch.try_number, n)
        yield _TraceRow(*place, one.type, one.file, one.line, one.time, one.step, one.data)


def _notes(event: ev.Event, field: str | None, ref: str) -> ev.Notes:
    if (content := event.payloads.get(ref)) is None:
        return ev.Notes("[withheld]")
    if field != "notes_ref":
        return ev.Notes(detail=content.decode(errors="replace"))
    try:
        return _decode_notes(content)
    except (ValueError, RecursionError) as error:
        raise VerificationError(f"{event.place} has notes that cannot be read") from error


# Stacks what is known of a log into one set of tables.
#
# A layer covers a stretch of the log. It has that stretch's events and traces, and all the derived
# rows of each episode that the stretch touches. An episode's rows come from its latest layer.

type SegmentTables = Mapping[str, str]  # by table: a query

RAW = ("events", "traces")
# With the order of their rows.
DERIVED = {
    "tries": "started_at, episode_id, try_number",
    "corrections": "seq, episode_id",
    "results": "planned_seq",
    "submissions": "episode_id, n",
    "snapshots": "episode_id, n",
    "markers": "episode_id, seq, n, line, number, text",
}
STORED_TABLES = (*RAW, *DERIVED)


def raw_layer(stretch: LogSegment, state: LabState) -> SegmentTables:
    redacted = f"string_split({literal(' '.join(state.redacted))}, ' ')"
    staged = f"SELECT *, list_contains({redacted}, notes_ref) AS is_redacted"
    return {
        "events": f"WITH staged AS ({staged} FROM {stretch.staged_events})\n"
        + table_query("events"),
        "traces": f"FROM {stretch.staged_traces}",
    }


def without_secret_notes(layer: SegmentTables) -> SegmentTables:
    """As a bundle has them."""
    notes = """if(is_secret, '{"reason":"[withheld]"}'::JSON, notes) AS notes"""
    return {**layer, "events": f"SELECT * REPLACE ({notes}) FROM ({layer['events']})"}


def in_memory(catalog: Catalog, layer: SegmentTables, schema: str) -> SegmentTables:
    """It outlasts the stretch's files."""
    catalog.add(schema, layer, computed_once=True)
    for table in layer:
        catalog.make(schema, table)
    return {table: f"FROM {schema}.{table}" for table in layer}


def joined(layers: Iterable[SegmentTables], table: str) -> str:
    return " UNION ALL ".join(f"({layer[table]})" for layer in layers)


def derive(
    catalog: Catalog, raw: Sequence[SegmentTables], only: Collection[str] | None
) -> SegmentTables:
    """The rows of some episodes, or of all. `raw` covers the log from its start."""
    kept = "" if only is None else "WHERE subject IS NULL OR subject IN (FROM touched)"
    views = {table: f"FROM ({joined(raw, table)}) {kept}" for table in RAW}
    catalog.add("fresh", views | {"endings": table_query("endings"), "clues": CLUES})
    catalog.add("fresh", {"loss_codes": literals(LOSS_CODES)})
    tables = {table: table_query(table) for table in DERIVED if table != "markers"}
    tables |= {"unscaled": tables["results"], "results": table_query("rescaled")}
    tables |= {"markers": markers_query(built_in_rules()), "touched": literals(only or ())}
    catalog.add("fresh", tables, computed_once=True)
    own = "" if only is None else "WHERE episode_id IN (FROM fresh.touched)"
    return {table: f"FROM fresh.{table} {own}" for table in DERIVED}


def stacked(layers: Sequence[SegmentTables], table: str) -> str:
    """A query for a derived table."""
    queries = []
    for position, layer in enumerate(layers, start=1):
        later = " UNION ALL ".join(
            f"SELECT episode_id FROM ({above['results']})" for above in layers[position:]
        )
        superseded = f" WHERE episode_id NOT IN ({later})" if later else ""
        queries.append(f"FROM ({layer[table]}){superseded}")
    return f"FROM ({' UNION ALL '.join(queries)}) ORDER BY {DERIVED[table]}"


def with_ancestors(episodes: Iterable[str], state: LabState) -> set[str]:
    """A fork's submissions begin with those of its source."""
    found = set[str]()
    for id_ in episodes:
        while id_ not in found and (spec := state.specs.get(id_)):
            found.add(id_)
            id_ = spec.fork.episode if spec.fork else id_
    return found

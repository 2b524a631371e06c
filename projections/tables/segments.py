"""A log's tables, made and stored one segment of the log at a time.

A segment has its own events and traces, and all the rows of each episode that those events touch.
So the segments' events and traces add up, and an episode's rows come from its latest segment.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, aclosing
from typing import Any, NamedTuple, Self

import msgspec

from scoreledger.errors import VerificationError
from scoreledger.ledger import events as ev
from scoreledger.ledger.bundle.contents import may_reveal_hidden_data
from scoreledger.ledger.end_causes import LOSS_CODES
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.failures.classifier import CLUES, built_in_rules, markers_query
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.records import Record
from scoreledger.ledger.replay_state import Replay
from scoreledger.ledger.salted_payloads import read_ahead
from scoreledger.ledger.sql import Connection, literal, literals
from scoreledger.ledger.traces import unpack
from scoreledger.projections.tables.bodies import BodyRow, shared_rows
from scoreledger.projections.tables.lazy_tables import Catalog, Queries, table_query
from scoreledger.projections.tables.row_files import RowFile
from scoreledger.projections.tables.transcript_rows import add_transcripts

LOG_TABLES = ("events", "traces", "bodies")
# Nearly all events are of these types, and few tables need them. The rest are `other_events`.
SCORING_TYPES = ("submission", "verdict")
# With the order of their rows.
EPISODE_TABLES = {
    "tries": "started_at, episode_id, try_number",
    "corrections": "seq, episode_id",
    "results": "plan_rank",
    "submissions": "episode_id, n",
    "snapshots": "episode_id, n",
    "markers": "episode_id, seq, n, line, number, text",
    # Of finished episodes. Transcripts are too large to sort, and each one's rows are in order.
    "transcripts": None,
    "examined": "episode_id",
}

_NOTE_FIELDS = {
    name: next((field for field in fields if field in ev.ALWAYS_INLINE), None)
    for name, fields in ev.PAYLOAD_FIELDS.items()
}
_NOT_FROM_SQL = ("markers", "transcripts", "examined")
_EVENTS_AT_ONCE = 10_000

_decode_notes = msgspec.json.Decoder(ev.Notes).decode


class _EventRow(msgspec.Struct, omit_defaults=True, gc=False):
    seq: int
    time: int
    chain: str
    index: int
    subject: str | None
    try_number: int | None
    type: str
    # Encoded anew from the decoded event. The stored bytes could hold a key twice, and DuckDB
    # would then take the first where the fold took the last.
    body: Any
    hash: str
    is_secret: bool
    alias: str | None = None
    notes: Any = None
    notes_ref: str | None = None
    # Of a submission: what its try had used by then, as the fold counts it.
    used_tokens: int | None = None
    used_usd: float | None = None


class _TraceRow(msgspec.Struct, gc=False):
    seq: int
    subject: str
    try_number: int | None
    n: int
    type: str
    file: str | None
    line: int | None
    time: float | None
    step: int | None
    data: Any


class _TraceEvent(NamedTuple):
    seq: int
    episode_id: str
    try_number: int | None
    body: ev.Trace


class LogSegment:
    """Gathers consecutive events of a replay, from `start` to before `end`, in temporary files."""

    def __init__(self, start: int) -> None:
        self.start = self.end = start
        self.touched: set[str] = set()  # the episodes whose rows they may change
        self.has_clues = False  # for failure rules
        self._trace_events: list[_TraceEvent] = []
        self._stored_bodies: list[BodyRow] = []  # those that their events do not carry
        self._starts: dict[tuple[str, str], tuple[int, EpisodeSpec]] = {}  # by task and agent

    def __enter__(self) -> Self:
        with ExitStack() as files:
            self._events = files.enter_context(RowFile(_EventRow))
            self._other_events = files.enter_context(RowFile(_EventRow))
            self._traces = files.enter_context(RowFile(_TraceRow))
            self._bodies = files.enter_context(RowFile(BodyRow))
            self._files = files.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def take_files(self) -> ExitStack:
        """They then outlast the segment's block, until the caller closes them."""
        return self._files.pop_all()

    @property
    def size(self) -> int:
        """In events and trace entries."""
        return self.end - self.start + sum(one.body.count for one in self._trace_events)

    def add(self, record: Record, event: ev.Event, state: LabState) -> None:
        seq, type_, body, subject, try_number = self.end, event.type, event.body, None, None
        self.end += 1
        if event.chain.startswith("episode."):
            self.touched.add(subject := event.chain.removeprefix("episode."))
            if tries := state.episodes[subject].tries:
                try_number = len(tries) - 1
            if type_ not in SCORING_TYPES:
                self._follow_up(event, seq, subject, try_number)
        elif isinstance(body, ev.SweepEpisode):
            if body.spec.id not in state.specs:
                return  # a partial bundle has its plan, but not what became of it
            self.touched.add(subject := body.spec.id)
        elif isinstance(body, ev.Redaction):
            self.touched.update(filter(state.specs.__contains__, body.episodes))
        place = (seq, record.envelope.time, event.chain, event.index, subject, try_number)
        row = _EventRow(*place, type_, body, event.hash, False, record.envelope.alias)
        if (field := _NOTE_FIELDS[type_]) and (ref := getattr(body, field)):
            row.notes, row.notes_ref = _notes(event, field, ref), ref
            row.is_secret = may_reveal_hidden_data(event, state)
        elif subject and type_ == "submission":
            used = state.episodes[subject].current.metering.total
            row.used_tokens, row.used_usd = used.n_total_tokens, used.cost_usd
        self._events.append(row)
        if type_ not in SCORING_TYPES:
            self._other_events.append(row)

    async def fetch_payloads(self, log: Replay) -> None:
        """For when the log has been verified, and it is known what was redacted."""
        blobs, traces, bodies = log.blobs, list[_TraceEvent](), list[BodyRow]()
        for trace in self._trace_events:
            if (ref := trace.body.entries_ref) in blobs.redacted:
                place = (trace.seq, trace.episode_id, trace.try_number)
                self._bodies.append(BodyRow(*place, 0.0, trace.body.TYPE, None, ref))
            else:
                traces.append(trace)
        refs = (one.body.entries_ref for one in traces)
        async with aclosing(read_ahead(refs, blobs.get)) as contents:
            for trace in traces:
                self._traces.extend(_trace_rows(trace, await anext(contents)))
        for row in self._stored_bodies:
            (self._bodies if row.ref in blobs.redacted else bodies).append(row)
        async with aclosing(read_ahead((row.ref for row in bodies), blobs.get_submission)) as read:
            for row in bodies:
                self._bodies.extend(row.holding(await anext(read)))
        self._bodies.extend(await shared_rows(self._starts.values(), log))

    def log_tables(self, redacted: Iterable[str]) -> Queries:
        """The LOG_TABLES and `other_events`. They last as long as the segment's files."""
        refs = f"string_split({literal(' '.join(redacted))}, ' ')"
        logged = f"SELECT *, list_contains({refs}, notes_ref) AS is_redacted"
        content = f"if(list_contains({refs}, ref), NULL, from_base64(content)) AS content"

        def events(rows: RowFile[_EventRow]) -> str:
            return f"WITH logged AS ({logged} {rows.query()})\n{table_query('events')}"

        return {
            "events": events(self._events),
            "other_events": events(self._other_events),
            "traces": self._traces.query(),
            "bodies": f"SELECT * REPLACE ({content}) {self._bodies.query()}",
        }

    def _follow_up(
        self, event: ev.Event, seq: int, episode_id: str, try_number: int | None
    ) -> None:
        """Notes what an episode's event calls for besides its own row."""
        match body := event.body:
            case ev.Trace():
                self._trace_events.append(_TraceEvent(seq, episode_id, try_number, body))
                self.has_clues = True
            case ev.ModelRequest() | ev.ModelReply():
                row = BodyRow(seq, episode_id, try_number, event.time, event.type, body, "")
                self._add_body(row, event)
            case ev.EpisodeStarted(spec=spec):
                self._starts.setdefault((spec.task_digest, spec.agent_ref), (seq, spec))
            case ev.EpisodeSealed() | ev.RegradeGraded():
                self.has_clues |= body.cause != "completed"
            case ev.AgentEnded():
                self.has_clues |= body.failed_call is not None
            case ev.EpisodeImported():
                self.has_clues = True  # if only that it has no verifier log

    def _add_body(self, row: BodyRow, event: ev.Event) -> None:
        row.ref = row.body.request_ref if row.type == "model.request" else row.body.reply_ref
        if (content := event.payloads.get(row.ref)) is None:
            self._stored_bodies.append(row)
        else:
            self._bodies.extend(row.holding(content))


def episode_tables(
    catalog: Catalog, log: Queries, fold: Queries, *, has_all_episodes: bool
) -> Queries:
    """Of the episodes that `fold` has rows for. `log` is from `whole_log`."""
    catalog.load("fold", fold)
    views = dict(log) if has_all_episodes else _of_folded_episodes(catalog, log)
    own = "" if has_all_episodes else "WHERE episode_id IN (SELECT episode_id FROM fold.episodes)"
    views |= {"endings": table_query("endings"), "clues": CLUES, "loss_codes": literals(LOSS_CODES)}
    catalog.add("fresh", views)
    tables = {table: table_query(table) for table in EPISODE_TABLES if table not in _NOT_FROM_SQL}
    tables |= {"unscaled": tables["results"], "results": table_query("rescaled")}
    catalog.add("fresh", tables | {"markers": markers_query(built_in_rules())}, computed_once=True)
    add_transcripts(catalog, "fresh", "transcripts", "examined", of_finished=True)
    return {table: f"FROM fresh.{table} {own}" for table in EPISODE_TABLES}


def _of_folded_episodes(catalog: Catalog, log: Queries) -> dict[str, str]:
    """Only the rows that they need. A bound on `seq` lets DuckDB skip the older parts of a file."""
    # A fork's submissions begin with those of its source.
    needed = """IN (
        SELECT episode_id FROM fold.episodes UNION SELECT made_by FROM fold.submission_sources
    )"""
    first = f"SELECT coalesce(min(seq), 0) FROM ({log['other_events']}) WHERE episode_id {needed}"
    [(start,)] = catalog.connection.execute(catalog.prepare(first)).fetchall()
    views = {
        table: f"FROM ({log[table]}) WHERE seq >= {start} AND subject {needed}" for table in log
    }
    for table, of_no_episode in (("other_events", "redaction"), ("bodies", "shared")):
        views[table] += f" UNION ALL FROM ({log[table]}) WHERE type = '{of_no_episode}'"
    return views


def whole_log(segments: Sequence[Queries]) -> dict[str, str]:
    """Queries for the LOG_TABLES and `other_events`, from the log's start."""
    completed = [
        {"other_events": f"FROM ({one['events']}) WHERE type NOT IN {SCORING_TYPES}", **one}
        for one in segments
    ]
    return {table: concatenated(completed, table) for table in (*LOG_TABLES, "other_events")}


def concatenated(segments: Iterable[Queries], table: str) -> str:
    """A query for one of the LOG_TABLES."""
    return " UNION ALL ".join(f"({segment[table]})" for segment in segments)


def latest_rows(segments: Sequence[Queries], table: str) -> str:
    """A query for one of the EPISODE_TABLES, with each episode's rows from its latest segment."""
    queries = []
    for position, segment in enumerate(segments, start=1):
        later = " UNION ALL ".join(
            f"SELECT episode_id FROM ({one['results']})" for one in segments[position:]
        )
        is_latest = f" WHERE episode_id NOT IN ({later})" if later else ""
        queries.append(f"FROM ({segment[table]}){is_latest}")
    order = EPISODE_TABLES[table]
    return f"FROM ({' UNION ALL '.join(queries)})" + (f" ORDER BY {order}" if order else "")


def read_events(connection: Connection, query: str) -> Iterator[ev.Event]:
    """Rows of `events` as events again. Of their payloads, the tables hold only the notes."""
    decoders = {name: msgspec.json.Decoder(body).decode for name, body in ev.BODY_TYPES.items()}
    columns = "chain, index, type, epoch_us(time) / 1e6, hash, body::VARCHAR, notes::VARCHAR"
    cursor = connection.cursor().execute(f"SELECT {columns} FROM ({query})")
    while rows := cursor.fetchmany(_EVENTS_AT_ONCE):
        for chain, index, type_, time, hash_, text, notes in rows:
            body = decoders[type_](text)
            payloads = _payloads(body, notes) if notes else {}
            yield ev.Event(chain, index, type_, time, hash_, body, payloads)


def _trace_rows(event: _TraceEvent, content: bytes) -> Iterator[_TraceRow]:
    for n, one in enumerate(unpack(content), start=event.body.first):
        place = (event.seq, event.episode_id, event.try_number, n)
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


def _payloads(body: ev.Body, notes: str) -> dict[str, bytes]:
    """The reverse of `_notes`."""
    field = _NOTE_FIELDS[body.TYPE]
    assert field is not None
    if field != "notes_ref":
        decoded = _decode_notes(notes)
        notes = decoded.detail or decoded.reason
    return {getattr(body, field): notes.encode()}

"""Makes transcripts from a log's tables, and applies the built-in rules to them.

It reads the traces and the calls once, in the log's order, and holds an episode only until its last
row has come.
"""

import heapq
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec

from scoreledger.ledger import events as ev
from scoreledger.ledger.answer_key import UPLOADED, AnswerKey
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.sql import on_one_thread
from scoreledger.ledger.traces import TraceEntry
from scoreledger.projections.review.findings import AgentFile, Conduct
from scoreledger.projections.review.rules import apply_rules
from scoreledger.projections.tables.bodies import task_ref
from scoreledger.projections.tables.lazy_tables import Catalog
from scoreledger.projections.tables.row_files import RowFile
from scoreledger.projections.transcripts.from_calls import Call
from scoreledger.projections.transcripts.from_trace import ENTRY_TYPES
from scoreledger.projections.transcripts.messages import text_of
from scoreledger.projections.transcripts.transcript import (
    MessageRow,
    message_rows,
    read_transcript,
)

type _Row = tuple[Any, ...]  # it begins with its seq, its episode, and its table

_ROWS_AT_ONCE = 256
_OF_LAST_TRY = """
    SEMI JOIN (SELECT episode_id AS subject, tries - 1 AS try_number FROM {0}.results WHERE {1})
        USING (subject, try_number)
"""
_TRACES = f"""
    SELECT seq, subject, 'traces', n, type, file, time, data::VARCHAR
    FROM {{0}}.traces {_OF_LAST_TRY}
    WHERE type IN {(*ENTRY_TYPES, "trial.source")}
        OR (type = 'unreadable' AND file LIKE '%trajectory%')
"""
_BODIES = f"""
    SELECT seq, subject, 'bodies', time, type, body::VARCHAR, content
    FROM {{0}}.bodies {_OF_LAST_TRY}
"""
_SHARED = "SELECT ref, seq, content FROM {0}.bodies WHERE subject IS NULL"
_FACTS = f"""
    WITH with_steps AS (SELECT DISTINCT subject FROM {{0}}.traces WHERE file LIKE 'steps/%')
    SELECT
        results.episode_id, (started.body -> 'spec')::VARCHAR,
        struct_pack(
            has_passed := failure_category IS NULL, resumes,
            -- An imported trial's limit is for each of its steps, and known only if overridden.
            allowed_sec := least(
                if(ending.cause = 'timeout', nullif(used_sec, 0), NULL),
                if(results.episode_id IN (FROM with_steps), NULL, budget_sec)
            ),
            tokens := used_n_total_tokens, output_tokens := used_n_output_tokens,
            submissions := used_n_submissions, uploads := coalesce(uploads, [])
        )
    FROM {{0}}.results
    JOIN (FROM {{0}}.other_events WHERE type = 'episode.started') AS started
        ON started.episode_id = results.episode_id AND try_number = tries - 1
    LEFT JOIN (
        SELECT episode_id, try_number,
            list(coalesce(notes ->> 'detail', notes ->> 'reason') ORDER BY seq) AS uploads
        FROM {{0}}.other_events WHERE type = 'warning' AND (body ->> 'code') = '{UPLOADED}'
        GROUP BY ALL
    ) AS warned ON warned.episode_id = results.episode_id AND warned.try_number = tries - 1
    WHERE {{1}}
"""


class _FindingRow(msgspec.Struct):
    kind: str
    rule: str
    step: int | None
    evidence: str
    obtained: bool | None


class _ExaminedRow(msgspec.Struct):
    episode_id: str
    steps: int
    is_whole: bool
    findings: list[_FindingRow]


class _NamedFile(msgspec.Struct):
    word: str
    sha256: str
    script: bytes | None = None


class _AgentRecord(msgspec.Struct):
    config: dict[str, Any]
    files: list[_NamedFile]


def with_times(rows: str) -> str:
    """The public form of a query for `MessageRow`s."""
    time = "try(make_timestamp((time * 1e6)::BIGINT)) AS time"
    return f"SELECT * EXCLUDE (shell_chars, file, asked_at) REPLACE ({time}) FROM ({rows})"


def add_transcripts(
    catalog: Catalog, schema: str, transcripts: str, examined: str | None, *, of_finished: bool
) -> None:
    """Names the two tables in `schema`, which has the log's tables and `results`."""
    files = ExitStack()
    weakref.finalize(catalog.connection, files.close)
    made: list[str] = []

    def derive(which: int, catalog: Catalog) -> str:
        """It is given the catalog, which would otherwise outlive its database in a cycle."""
        if not made:
            messages = files.enter_context(RowFile(MessageRow))
            summaries = files.enter_context(RowFile(_ExaminedRow))
            reader = _Reader(catalog, schema, f"cause IS {'NOT ' * of_finished}NULL")
            with on_one_thread(catalog.connection):
                for episode_id, conduct in reader.conducts():
                    messages.extend(message_rows(episode_id, conduct.transcript.messages))
                    summaries.extend(_summary(episode_id, conduct, with_rules=bool(examined)))
            made.extend([messages.query(), summaries.query()])
        return made[which]

    for which, name in enumerate(filter(None, (transcripts, examined))):
        catalog.add_derived(schema, name, partial(derive, which))


def _summary(episode_id: str, conduct: Conduct, *, with_rules: bool) -> Iterator[_ExaminedRow]:
    steps = len({one.step for one in conduct.transcript.messages})
    findings = [_FindingRow(*one) for one in apply_rules(conduct)] if with_rules else []
    if steps or findings:
        yield _ExaminedRow(episode_id, steps, conduct.transcript.is_whole, findings)


class _Reader:
    def __init__(self, catalog: Catalog, schema: str, condition: str) -> None:
        self._catalog = catalog
        self._place = (schema, condition)

    def conducts(self) -> Iterator[tuple[str, Conduct]]:
        facts = {row[0]: row[1:] for row in self._rows(_FACTS)}
        if not facts:
            return
        pieces = groupby(self._rows(_SHARED), itemgetter(0, 1))
        shared = {ref: b"".join(row[2] or b"" for row in rows) for (ref, _), rows in pieces}
        read_key, read_files = lru_cache(256)(_answer_key), lru_cache(256)(_agent_files)
        for episode_id, rows in self._rows_by_episode(list(facts)):
            spec, figures = _decode_spec(facts[episode_id][0]), facts[episode_id][1]
            calls, has_gap = _calls([row for row in rows if row[2] == "bodies"])
            entries = sorted(_entry(*row[3:]) for row in rows if row[2] == "traces")
            transcript = read_transcript(calls, entries, has_gap=has_gap)
            if figures["tokens"] and all(one.role == "prompt" for one in transcript.messages):
                transcript = transcript._replace(is_whole=False)  # it lacks its model's turns
            settings = AgentFile("a setting", None, text_of(spec.settings))
            conduct = Conduct(
                spec=spec,
                transcript=transcript,
                calls=calls,
                key=read_key(shared.get(task_ref(spec))),
                agent_files=[*read_files(shared.get(spec.agent_ref)), settings],
                task_sources=[text_of(e.data) for _, e in entries if e.type == "trial.source"],
                **figures,
            )
            yield episode_id, conduct

    def _rows_by_episode(self, episodes: list[str]) -> Iterator[tuple[str, list[_Row]]]:
        left = Counter[str]()
        for query in (_TRACES, _BODIES):
            left.update(dict(self._rows(f"SELECT subject, count(*) FROM ({query}) GROUP BY ALL")))
        yield from ((one, []) for one in episodes if one not in left)
        held = defaultdict[str, list[_Row]](list)
        for row in heapq.merge(self._rows(_TRACES), self._rows(_BODIES), key=itemgetter(0)):
            held[row[1]].append(row)
            if len(held[row[1]]) == left[row[1]]:
                yield row[1], held.pop(row[1])

    def _rows(self, query: str) -> Iterator[_Row]:
        prepared = self._catalog.prepare(query.format(*self._place))
        with self._catalog.connection.cursor() as cursor:
            cursor.execute(prepared)
            while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                yield from rows


def _answer_key(content: bytes | None) -> AnswerKey:
    return msgspec.json.decode(content, type=AnswerKey) if content else AnswerKey()


def _agent_files(content: bytes | None) -> list[AgentFile]:
    with suppress(msgspec.DecodeError):  # it is redacted, or its task has no files
        record = msgspec.json.decode(content or b"", type=_AgentRecord)
        files = [
            AgentFile(one.word, one.sha256, (one.script or b"").decode(errors="replace"))
            for one in record.files
        ]
        return [*files, AgentFile("a setting", None, text_of(record.config))]
    return []


def _entry(
    n: int, kind: str, file: str | None, time: float | None, data: str | None
) -> tuple[int, TraceEntry]:
    return n, TraceEntry(kind, file, time=time, data=data and _decode(data))


def _calls(rows: list[_Row]) -> tuple[list[Call], bool]:
    """With whether a part of the trace was redacted."""
    calls: dict[int, Call] = {}
    for _, pieces in groupby(sorted(rows, key=itemgetter(0)), itemgetter(0)):
        first, *_ = of_event = list(pieces)
        time, kind, body, content = first[3:]
        content = content and b"".join(row[6] for row in of_event)
        if kind == ev.ModelRequest.TYPE:
            request = _decode_request(body)
            calls[request.n] = Call(request, time, content)
        elif kind == ev.ModelReply.TYPE:
            reply = _decode_reply(body)
            calls[reply.n] = calls[reply.n]._replace(
                reply=reply, reply_time=time, reply_body=content
            )
    return list(calls.values()), any(row[4] == ev.Trace.TYPE for row in rows)


_decode = msgspec.json.Decoder().decode
_decode_spec = msgspec.json.Decoder(EpisodeSpec).decode
_decode_request = msgspec.json.Decoder(ev.ModelRequest).decode
_decode_reply = msgspec.json.Decoder(ev.ModelReply).decode

"""The second argument of a `fold`: the episodes' transcripts, model calls and submissions.

The rows come from the tables that the fold's events come from, so the same filters hold. Each
table is read once, when it is first asked for.
"""

import json
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cached_property

from scoreledger.errors import InputError, RedactedError
from scoreledger.lab.reader import Source
from scoreledger.ledger import events as ev
from scoreledger.ledger.call_bodies import Patch, unpack_reply
from scoreledger.ledger.payload_spool import PayloadSpool, Span
from scoreledger.ledger.records import Record as LogRecord
from scoreledger.ledger.sql import literal
from scoreledger.projections.query_result import Record
from scoreledger.projections.tables.lazy_tables import Catalog

# A long body has several rows, which are numbered before a join can reorder them.
_BODIES = """
    SELECT subject AS episode_id, try_number, type, (body ->> 'n')::BIGINT AS n,
        (body ->> 'base')::BIGINT AS base, content, row_number() OVER () AS place
    FROM log.bodies
    WHERE type IN ('model.request', 'model.reply')
    QUALIFY subject IN (SELECT episode_id FROM {0}.episodes)
"""
# What a fork inherits is in the chain of an episode that may not be selected.
_SUBMISSIONS = """
    WITH RECURSIVE lineage (episode_id, made_by) AS (
        SELECT episode_id, episode_id FROM {0}.episodes
        UNION
        SELECT lineage.episode_id, fork_of
        FROM lineage JOIN main.episodes ON episodes.episode_id = made_by
    ),
    sent AS (
        SELECT lineage.episode_id, (body ->> 'n')::BIGINT AS n, time,
            arg_max(body ->> 'content_ref', seq) AS content
        FROM lineage JOIN main.events ON events.episode_id = made_by
        WHERE type = 'submission'
        GROUP BY ALL
    )
    FROM {0}.submissions LEFT JOIN sent USING (episode_id, n, time)
"""


class FoldReader:
    """Each method returns rows of the table of its name, as dicts, in order."""

    def __init__(self, catalog: Catalog, schema: str, source: Source | None, held: ExitStack):
        """It can be used until `held` is closed."""
        self._catalog, self._schema, self._source, self._held = catalog, schema, source, held
        self._cursor = held.enter_context(catalog.connection.cursor())
        self._copies: set[str] = set()

    def episodes(self) -> list[Record]:
        return self._records(self._catalog.prepare(f"FROM {self._schema}.episodes"))

    def transcript(self, episode_id: str) -> list[Record]:
        return self._rows(episode_id, "transcripts")

    def tool_calls(self, episode_id: str) -> list[Record]:
        return self._rows(episode_id, "tool_calls")

    def model_calls(self, episode_id: str) -> Iterator[Record]:
        """The calls of every try, with the bytes of `request` and `reply`, or None."""
        calls = self._rows(episode_id, "model_calls", order="try_number, n")
        bases, payloads = {}, dict[tuple[str, int, int], bytes]()
        for piece in self._rows(episode_id, "bodies", _BODIES, order="place"):
            key = piece["type"], piece["try_number"], piece["n"]
            bases[key] = piece["base"]
            if piece["content"] is not None:
                payloads[key] = payloads.get(key, b"") + piece["content"]
        # A request is kept only until the last one that copies from it.
        last_use = {(try_number, base): n for (_, try_number, n), base in bases.items()}
        requests: dict[tuple[int, int | None], bytes] = {}
        for call in calls:
            try_number, n, request = call["try_number"], call["n"], None
            base = bases[key := (ev.ModelRequest.TYPE, try_number, n)]
            earlier = b"" if base is None else requests.get((try_number, base))
            if key in payloads and earlier is not None:
                request = Patch.unpack(base, payloads[key]).applied_to(earlier)
                if (try_number, n) in last_use:
                    requests[try_number, n] = request
            if last_use[try_number, base] == n:
                requests.pop((try_number, base), None)
            reply = payloads.get((ev.ModelReply.TYPE, try_number, n))
            yield call | {"request": request, "reply": reply and unpack_reply(reply)}

    def submissions(self, episode_id: str) -> Iterator[Record]:
        """Each has its bytes as `content`, or None if they were redacted or never logged."""
        for row in self._rows(episode_id, "submissions", _SUBMISSIONS):
            yield row | {"content": row["content"] and self._contents.get(row["content"])}

    @cached_property
    def _contents(self) -> "_Contents":
        assert self._source is not None
        refs = self._cursor.execute("SELECT DISTINCT content FROM temp.copy_of_submissions")
        return _Contents(self._source, {ref for (ref,) in refs.fetchall()}, self._held)

    @cached_property
    def _ids(self) -> set[str]:
        query = self._catalog.prepare(f"SELECT episode_id FROM {self._schema}.episodes")
        return {row["episode_id"] for row in self._records(query)}

    def _rows(
        self, episode_id: str, table: str, query: str | None = None, order: str = "n"
    ) -> list[Record]:
        if not isinstance(episode_id, str) or episode_id not in self._ids:
            raise InputError(
                f"{str(episode_id)[:80]!r} is not among this projection's episodes: "
                "give an episode_id from episodes()"
            )
        if table not in self._copies:
            source = self._catalog.prepare((query or f"FROM {{0}}.{table}").format(self._schema))
            # In this order, DuckDB finds an episode's rows without reading the others.
            self._cursor.execute(
                f"CREATE TEMP TABLE copy_of_{table} AS FROM ({source}) ORDER BY episode_id, {order}"
            )
            self._copies.add(table)
        return self._records(f"FROM temp.copy_of_{table} WHERE episode_id = {literal(episode_id)}")

    def _records(self, query: str) -> list[Record]:
        rows = self._cursor.execute(query).fetchall()
        columns = [(name, str(type_) == "JSON") for name, type_, *_ in self._cursor.description]
        return [
            {
                name: json.loads(value) if is_json and value is not None else value
                for (name, is_json), value in zip(columns, row, strict=True)
            }
            for row in rows
        ]


class _Contents:
    """Submissions' bytes. One replay finds the small ones, which their events carry, and then
    stays open in another thread to fetch each large one that is asked for."""

    def __init__(self, source: Source, refs: set[str], held: ExitStack) -> None:
        from anyio.from_thread import start_blocking_portal

        self._spool, self._spans = PayloadSpool(), dict[str, Span]()
        held.callback(self._spool.close)

        def keep(_: LogRecord, event: ev.Event, __: object) -> None:
            for ref in refs.intersection(event.payloads):
                refs.remove(ref)
                self._spans[ref] = self._spool.add(event.payloads[ref])

        self._portal = held.enter_context(start_blocking_portal())
        reading = self._portal.wrap_async_context_manager(source.replay(keep))
        self._replay = held.enter_context(reading)

    def get(self, ref: str) -> bytes | None:
        carried = self._spool.read(self._spans[ref]) if ref in self._spans else None
        with suppress(RedactedError):
            return self._portal.call(self._replay.content, ref, carried)
        return None

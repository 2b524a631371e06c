"""The page of one submission: its bytes as lines, and how they differ from the one before."""

import asyncio
import json
from bisect import bisect_right
from collections.abc import Collection
from difflib import SequenceMatcher
from hashlib import sha256
from itertools import accumulate
from typing import Literal, NamedTuple

from scoreledger.api.episode_payloads import Contents, EpisodeReader
from scoreledger.dashboard.page_context import Context, Page
from scoreledger.dashboard.pages.episode_timeline import VERDICTS
from scoreledger.errors import InputError
from scoreledger.lab.reader import Source
from scoreledger.ledger.fold.lookup import find_episode, short
from scoreledger.ledger.sql import literals
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record
from scoreledger.text import clipped

MOST_CHARS = 200_000
_MOST_SHOWN_BYTES = 32 * 2**20
_MOST_COMPARED_LINES = 3000  # difflib's time can grow with their square
_CONTEXT_LINES = 3
_HEX_BYTES = 512
_BYTES_A_LINE = 16


class Content(NamedTuple):
    whole: str
    form: Literal["text", "json", "binary"]
    is_cut: bool
    sha256: str

    @property
    def text(self) -> str:
        """What is shown of it."""
        return self.whole[:MOST_CHARS]


class Line(NamedTuple):
    sign: Literal["+", "-", " ", "…"]
    text: str


def submission(page: Page, source: Source) -> Context:
    found = find_submission(page.database, page.route.id, page.route.event)
    refs = shown_refs(found, _MOST_SHOWN_BYTES)
    payloads = asyncio.run(EpisodeReader(source, page.database, [found["episode_id"]]).read(refs))
    return submission_context(page.database, found, payloads.contents)


def submission_context(database: Database, found: Record, contents: Contents) -> Context:
    before, after = (
        None if (data := contents.get(ref)) is None else readable(data)
        for ref in (found["previous_ref"], found["ref"])
    )
    changes = None
    if before and after and "binary" not in (before.form, after.form):
        changes = difference(before, after)
    tries = database.state.episodes[found["episode_id"]].tries
    return {
        "sent": found,
        "task": database.state.specs[found["episode_id"]].task,
        "has_tries": len(tries) > 1,
        "content": after,
        "redaction": database.state.redacted.get(found["ref"]),
        "before": before,
        "difference": changes,
    }


def find_submission(database: Database, episode_id: str | None, event: int | None) -> Record:
    id_ = find_episode(database.state, episode_id or "")
    if event is None or not (found := submission_rows(database, [id_], f"seq = {event}")):
        raise InputError(f"episode {short(id_)} has no such submission: choose one in its timeline")
    return found[0]


def shown_refs(found: Record, most_bytes: int) -> set[str]:
    """The refs of a submission and the one before it, if they are small enough to show."""
    pairs = ((found["ref"], found["size"]), (found["previous_ref"], found["previous_size"]))
    return {ref for ref, size in pairs if ref and size <= most_bytes}


def submission_rows(database: Database, episodes: Collection[str], condition: str) -> list[Record]:
    """Submissions, each with its verdict and the one before it in its try."""
    return database.rows(f"""
        WITH wanted AS ({literals(episodes)}),
        submitted AS (
            SELECT episode_id, try_number, seq, (body ->> 'n')::BIGINT AS n,
                (body ->> 't')::DOUBLE AS t,
                body ->> 'content_ref' AS ref, (body ->> 'size')::BIGINT AS size,
                lag(seq) OVER in_order AS previous, lead(seq) OVER in_order AS next,
                lag(ref) OVER in_order AS previous_ref, lag(size) OVER in_order AS previous_size
            FROM events WHERE episode_id IN (FROM wanted) AND type = 'submission'
            WINDOW in_order AS (PARTITION BY episode_id, try_number ORDER BY seq)
        )
        FROM (FROM submitted WHERE {condition})
        LEFT JOIN ({VERDICTS}) USING (episode_id, try_number, n)
        ORDER BY episode_id, seq
    """).records()


def readable(data: bytes) -> Content:
    """Text as it is, binary data in hex, and one-line JSON indented so that it can be compared."""
    digest = sha256(data).hexdigest()
    try:
        if b"\0" in data:
            raise UnicodeError
        text = data.decode()
    except UnicodeError:
        starts = range(0, min(len(data), _HEX_BYTES), _BYTES_A_LINE)
        lines = (f"{at:04x}  {data[at : at + _BYTES_A_LINE].hex(' ')}" for at in starts)
        return Content("\n".join(lines), "binary", len(data) > _HEX_BYTES, digest)
    if len(text) <= MOST_CHARS and "\n" not in text.strip() and (indented := _indent_json(text)):
        return Content(indented, "json", len(indented) > MOST_CHARS, digest)
    return Content(text, "text", len(text) > MOST_CHARS, digest)


def difference(before: Content, after: Content) -> list[Line]:
    """Empty only if they have the same lines."""
    old, new = before.whole.splitlines(), after.whole.splitlines()
    head = _count_equal(old, new)
    tail = _count_equal(old[head:][::-1], new[head:][::-1])
    start, unchanged_end = max(head - _CONTEXT_LINES, 0), max(tail - _CONTEXT_LINES, 0)
    old, new = (lines[start : len(lines) - unchanged_end] for lines in (old, new))
    is_cut = max(len(old), len(new)) > _MOST_COMPARED_LINES
    matcher = SequenceMatcher(None, old[:_MOST_COMPARED_LINES], new[:_MOST_COMPARED_LINES])
    lines = []
    for hunk in matcher.get_grouped_opcodes(_CONTEXT_LINES):
        if skipped := start + hunk[0][3]:
            lines.append(Line("…", f"from line {skipped + 1:,}"))
        for change, i, j, k, m in hunk:
            lines += [Line(" " if change == "equal" else "-", line) for line in old[i:j]]
            lines += [Line("+", line) for line in new[k:m] if change != "equal"]
    lines = [Line(sign, clipped(line, MOST_CHARS // 10)) for sign, line in lines]
    fitting = bisect_right(list(accumulate(len(line.text) for line in lines)), 2 * MOST_CHARS)
    is_cut |= fitting < len(lines)
    return lines[:fitting] + [Line("…", "the rest is not compared")] * is_cut


def _count_equal(old: list[str], new: list[str]) -> int:
    """How many lines they begin with alike."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((number for number, (a, b) in pairs if a != b), min(len(old), len(new)))


class _Verbatim(str):
    """A number as it was written, since a float would round it."""


def _indent_json(text: str) -> str | None:
    try:
        value = json.loads(
            text, parse_float=_Verbatim, parse_int=_Verbatim, parse_constant=_Verbatim,
            object_pairs_hook=tuple,
        )  # fmt: skip
        return _json_text(value, "") if isinstance(value, list | tuple) and value else None
    except (ValueError, RecursionError):
        return None


def _json_text(value: object, indent: str) -> str:
    """An object is a tuple of pairs, so that a key that comes twice shows twice."""
    inner = indent + "  "
    if isinstance(value, tuple):
        items, ends = [f"{_json_text(k, '')}: {_json_text(v, inner)}" for k, v in value], "{}"
    elif isinstance(value, list):
        items, ends = [_json_text(item, inner) for item in value], "[]"
    else:
        return value if isinstance(value, _Verbatim) else json.dumps(value, ensure_ascii=False)
    if sum(map(len, items)) <= 72 and not any("\n" in item for item in items):
        return ends[0] + ", ".join(items) + ends[1]
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{ends[1]}"

"""The page of one submission: its bytes as lines, and how they differ from the one before."""

import json
from collections.abc import Collection
from difflib import SequenceMatcher
from hashlib import sha256
from typing import Literal, NamedTuple

from scoreledger.ledger.sql import literals
from scoreledger.projections.database import Database
from scoreledger.projections.rows import Record

MOST_CHARS = 200_000
_MOST_COMPARED_LINES = 3000  # difflib's time can grow with their square
_HEX_BYTES = 512
_BYTES_A_LINE = 16


class Content(NamedTuple):
    text: str
    form: Literal["text", "json", "binary"]
    is_cut: bool
    sha256: str


class Line(NamedTuple):
    sign: Literal["+", "-", " ", "…"]
    text: str


def readable(data: bytes) -> Content:
    """JSON on one line is laid out, so that a change shows as one."""
    digest = sha256(data).hexdigest()
    try:
        if b"\0" in data:
            raise UnicodeError
        text = data.decode()
    except UnicodeError:
        starts = range(0, min(len(data), _HEX_BYTES), _BYTES_A_LINE)
        lines = (f"{at:04x}  {data[at : at + _BYTES_A_LINE].hex(' ')}" for at in starts)
        return Content("\n".join(lines), "binary", len(data) > _HEX_BYTES, digest)
    if len(text) <= MOST_CHARS and "\n" not in text.strip() and (laid_out := _laid_out(text)):
        return Content(laid_out[:MOST_CHARS], "json", len(laid_out) > MOST_CHARS, digest)
    return Content(text[:MOST_CHARS], "text", len(text) > MOST_CHARS, digest)


def difference(before: Content, after: Content) -> list[Line]:
    old, new = before.text.splitlines(), after.text.splitlines()
    head = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), 0)
    start = max(head - 3, 0)
    old, new = (lines[start : start + _MOST_COMPARED_LINES + 1] for lines in (old, new))
    is_cut = max(len(old), len(new)) > _MOST_COMPARED_LINES
    lines = []
    for hunk in SequenceMatcher(None, old, new).get_grouped_opcodes():
        if skipped := start + hunk[0][3]:
            lines.append(Line("…", f"from line {skipped + 1:,}"))
        for change, i, j, k, m in hunk:
            lines += [Line(" " if change == "equal" else "-", line) for line in old[i:j]]
            lines += [Line("+", line) for line in new[k:m] if change != "equal"]
    return lines + [Line("…", "the rest is not compared")] * (is_cut and bool(lines))


class _Verbatim(str):
    """A number as it was written, since a float would round it."""


def _laid_out(text: str) -> str | None:
    try:
        value = json.loads(
            text, parse_float=_Verbatim, parse_int=_Verbatim, parse_constant=_Verbatim,
            object_pairs_hook=tuple,
        )  # fmt: skip
        return _written(value, "") if isinstance(value, list | tuple) and value else None
    except (ValueError, RecursionError):
        return None


def _written(value: object, indent: str) -> str:
    """An object is a tuple of pairs, so that a key that comes twice shows twice."""
    inner = indent + "  "
    if isinstance(value, tuple):
        items, ends = [f"{_written(k, '')}: {_written(v, inner)}" for k, v in value], "{}"
    elif isinstance(value, list):
        items, ends = [_written(item, inner) for item in value], "[]"
    else:
        return value if isinstance(value, _Verbatim) else json.dumps(value, ensure_ascii=False)
    if sum(map(len, items)) <= 72 and not any("\n" in item for item in items):
        return ends[0] + ", ".join(items) + ends[1]
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{ends[1]}"


def submission_rows(
    database: Database, episodes: Collection[str], condition: str = "true"
) -> list[Record]:
    """Submissions, each with its verdict and the one before it in its try."""
    return database.rows(f"""
        WITH own AS (
            SELECT *, (body ->> 'n')::BIGINT AS n FROM events
            WHERE episode_id IN ({literals(episodes)}) AND type IN ('submission', 'verdict')
        ),
        submitted AS (
            SELECT episode_id, try_number, index, n, time, (body ->> 't')::DOUBLE AS t,
                body ->> 'content_ref' AS ref, (body ->> 'size')::BIGINT AS size,
                lag(index) OVER in_order AS previous, lead(index) OVER in_order AS next,
                lag(ref) OVER in_order AS previous_ref, lag(size) OVER in_order AS previous_size
            FROM own WHERE type = 'submission'
            WINDOW in_order AS (PARTITION BY episode_id, try_number ORDER BY index)
        )
        SELECT submitted.*, verdicts.body AS verdict, verdicts.notes
        FROM (FROM submitted WHERE {condition}) AS submitted
        LEFT JOIN (FROM own WHERE type = 'verdict') AS verdicts USING (episode_id, try_number, n)
        ORDER BY episode_id, submitted.index
    """).records()

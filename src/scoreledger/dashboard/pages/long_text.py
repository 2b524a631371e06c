"""The page of one long text, in parts: a message of a transcript, or a log such as a verifier's."""

import re

from scoreledger.dashboard.page_context import Context, Page, Pager
from scoreledger.errors import InputError
from scoreledger.ledger.fold.lookup import find_episode, short
from scoreledger.ledger.sql import literal
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record
from scoreledger.projections.transcripts.transcript import MOST_TEXT_CHARS

PART_CHARS = 100_000


def long_text(page: Page) -> Context:
    database, route = page.database, page.route
    id_ = find_episode(database.state, route.id or "")
    found = _message(page, id_) if route.file is None else _log(page, id_, route.file)
    return found | {"id": id_, "task": database.state.specs[id_].task}


def log_files(database: Database, episode_id: str, most_chars: int) -> list[Record]:
    """The text logs of an episode's last try. A verifier's come first, each with its end."""
    return database.rows(f"""
        SELECT file, regexp_matches(file, '(^|/)verifier/') AS is_verifiers,
            sum(length(text))::BIGINT AS length,
            if(is_verifiers, right(arg_max(text, n), {most_chars}), '') AS tail
        FROM ({_log_pieces(episode_id)}) GROUP BY file ORDER BY is_verifiers DESC, min(n)
    """).records()


def _log_pieces(episode_id: str) -> str:
    id_ = literal(episode_id)
    return f"""
        SELECT n, file, coalesce(line, 1) AS line, coalesce(data ->> 'text', '') AS text
        FROM log.traces
        WHERE subject = {id_} AND type = 'trial.log' AND file IS NOT NULL
            AND try_number = (SELECT tries - 1 FROM log.results WHERE episode_id = {id_})
    """


def _message(page: Page, episode_id: str) -> Context:
    """It opens at what was searched for, unless a part is chosen."""
    route = page.route
    found = page.database.rows(f"""
        SELECT step, role, tool, call, text FROM transcripts
        WHERE episode_id = {literal(episode_id)} AND n = {route.message or 0}
    """).records()
    if not found:
        raise InputError(f"episode {short(episode_id)} has no such message: open its transcript")
    [message] = found
    text, part = message["text"], (route.part or 1) - 1
    if route.q and not route.part and (hit := re.search(re.escape(route.q), text, re.IGNORECASE)):
        part = hit.start() // PART_CHARS
    what = " of ".join(filter(None, [message["role"], message["tool"]]))
    return {
        "title": f"Step {message['step']:,}: {what}",
        "step": message["step"],
        "is_cut": len(text) > MOST_TEXT_CHARS,
        "call": message["call"],
        "pieces": [(text[part * PART_CHARS : (part + 1) * PART_CHARS], False)],
        "pager": Pager(range(part, part + 1), -(-len(text) // PART_CHARS), "part"),
    }


def _log(page: Page, episode_id: str, file: str) -> Context:
    """Only the start and the end of a long log were stored. Each is a part."""
    own, line = f"FROM ({_log_pieces(episode_id)}) WHERE file = {literal(file)}", page.route.line
    starts = page.database.rows(f"SELECT n, line {own} ORDER BY n").values
    part = (page.route.part or 1) - 1
    if line and not page.route.part:
        part = max((at for at, (_, first) in enumerate(starts) if first <= line), default=0)
    if part >= len(starts):
        raise InputError(f"episode {short(episode_id)} has no such log, or no such part of it")
    n, first = starts[part]
    [(text,)] = page.database.rows(f"SELECT text {own} AND n = {n}").values
    pieces = [(text, False)]
    if line and 0 <= (at := line - first) < len(lines := text.split("\n")):
        before, after = "".join(f"{one}\n" for one in lines[:at]), "\n".join(lines[at + 1 :])
        pieces = [(before, False), (f"{lines[at]}\n", True), (after, False)]
    return {
        "title": f"{file}, from line {first:,}" if first > 1 else file,
        "step": None,
        "is_cut": len(starts) > 1,
        "call": None,
        "pieces": pieces,
        "pager": Pager(range(part, part + 1), len(starts), "part"),
    }

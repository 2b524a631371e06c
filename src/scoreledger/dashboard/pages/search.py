"""The page that finds tasks by their names, and steps by their text."""

from typing import NamedTuple

from scoreledger.dashboard.page_context import Context, Page, Pager
from scoreledger.ledger.sql import literal
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record
from scoreledger.projections.transcripts.messages import ROLES

_MOST_TASKS = 50
_CHARS_BEFORE, _CHARS_AFTER = 80, 160


class Matches(NamedTuple):
    rows: list[Record]
    messages: int
    episodes: int


def search(page: Page) -> Context:
    database, route, span = page.database, page.route, page.span(50, 0)
    if not route.q:
        return {"roles": ROLES}
    tasks = database.rows(f"""
        SELECT task, count(*) AS episodes, count(*) OVER () AS total FROM episodes
        WHERE {page.selection.condition} AND {contains("task", route.q)}
        GROUP BY task ORDER BY task LIMIT {_MOST_TASKS}
    """).records()
    of_role = f"role = {literal(route.role)}" if route.role else "true"
    found = matching_messages(database, f"{page.selection.condition} AND {of_role}", route.q, span)
    pager = Pager(span, found.messages, "message")
    return {"roles": ROLES, "tasks": tasks, "matches": found, "pager": pager}


def contains(column: str, words: str) -> str:
    """A condition. The words are taken as they are, in any letter case."""
    return f"contains(lower({column}), lower({literal(words)}))"


def matching_messages(database: Database, condition: str, words: str, span: range) -> Matches:
    """Each with an `excerpt` around its first match."""
    start = f"greatest(instr(lower(text), lower({literal(words)})) - {_CHARS_BEFORE}, 1)"
    rows = database.rows(f"""
        FROM (
            SELECT episode_id, n, step, role, tool,
                substr(text, {start}, {_CHARS_BEFORE + len(words) + _CHARS_AFTER}) AS excerpt,
                count(*) OVER () AS messages, count(DISTINCT episode_id) OVER () AS episodes
            FROM transcripts WHERE {condition} AND {contains("text", words)}
        )
        JOIN (SELECT episode_id, task, agent, model, plan_rank FROM log.results) USING (episode_id)
        ORDER BY plan_rank, n LIMIT {len(span)} OFFSET {span.start}
    """).records()
    return Matches(rows, rows[0]["messages"], rows[0]["episodes"]) if rows else Matches([], 0, 0)

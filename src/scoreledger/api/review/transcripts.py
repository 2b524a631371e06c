"""Reads one episode's transcript, or searches them all."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from scoreledger.api.review.flags import select_by_name
from scoreledger.errors import InputError, did_you_mean
from scoreledger.ledger.fold.lookup import find_episode, short
from scoreledger.ledger.sql import literal, literals
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Rows
from scoreledger.projections.review.own_rules import excerpt
from scoreledger.projections.rule_files import problem_with
from scoreledger.projections.transcripts.messages import ROLES

MOST_CONTEXT = 20
_NEIGHBOURS = """to_json(coalesce(list(struct_pack(
    step, role, tool, text := left(trim(regexp_replace(left(text, 1000), '\\s+', ' ', 'g')), 200)
) ORDER BY n) FILTER (n {} hit), []))"""


class Matches(NamedTuple):
    rows: Rows
    messages: int  # that match, also beyond the limit
    episodes: int  # likewise


def transcript(database: Database, episode: str) -> Rows:
    episode_id = find_episode(database.state, episode)
    rows = database.rows(f"FROM transcripts WHERE episode_id = {literal(episode_id)} ORDER BY n")
    if not rows.values:
        raise InputError(
            f"episode {short(episode_id)} has no transcript: its last try has no model call, tool "
            "event or readable trajectory"
        )
    return rows


def search(
    database: Database,
    pattern: str,
    *,
    name: str | None = None,
    roles: Sequence[str] = (),
    context: int = 1,
    limit: int | None = None,
    is_fixed: bool = False,
    match_case: bool = False,
) -> Matches:
    """A row for each message that matches, with `context` messages before it and after it."""
    pattern, flags = _checked(database, pattern, is_fixed), "m" if match_case else "im"
    of_roles = f"role IN ({literals(map(_role, roles))})" if roles else "true"
    database.rows(f"""
        CREATE OR REPLACE TEMP TABLE _matches AS
        SELECT episode_id, n FROM transcripts
        WHERE {select_by_name(database, name).condition} AND {of_roles}
            AND regexp_matches(text, {literal(f"(?{flags}){pattern}")})
    """)
    rows = database.rows(f"""
        WITH shown AS (
            SELECT episode_id, task, n AS hit, plan_rank,
                unnest(range(n - {context}, n + {context} + 1)) AS n
            FROM (
                FROM _matches JOIN (SELECT episode_id, task, plan_rank FROM log.results)
                    USING (episode_id)
                ORDER BY plan_rank, n {"" if limit is None else f"LIMIT {limit}"}
            )
        )
        SELECT
            episode_id, task, hit AS n,
            any_value(step) FILTER (n = hit) AS step,
            any_value(role) FILTER (n = hit) AS role,
            any_value(tool) FILTER (n = hit) AS tool,
            any_value(if(n = hit, {excerpt(pattern, flags)}, NULL)) AS match,
            {_NEIGHBOURS.format("<")} AS before,
            {_NEIGHBOURS.format(">")} AS after
        FROM transcripts JOIN shown USING (episode_id, n)
        GROUP BY episode_id, task, hit, plan_rank
        ORDER BY plan_rank, hit
    """)
    [totals] = database.rows("SELECT count(*), count(DISTINCT episode_id) FROM _matches").values
    return Matches(rows, *totals)


def _checked(database: Database, pattern: str, is_fixed: bool) -> str:
    if not pattern:
        raise InputError("the pattern is empty: give some text to look for")
    pattern = pattern.encode(errors="replace").decode()
    pattern = re.sub(r"[^\w\s\x80-\U0010ffff]", r"\\\g<0>", pattern) if is_fixed else pattern
    if problem := problem_with(pattern := pattern.replace("\n", r"\n"), database.connection):
        raise InputError(f"{pattern[:80]!r}: {problem}; --fixed looks for the text as it is")
    return pattern


def _role(name: str) -> str:
    if (role := name.strip().lower()) not in ROLES:
        raise InputError(
            f"no role {name!r}: {did_you_mean(role, ROLES, f'use {", ".join(ROLES)}')}"
        )
    return role

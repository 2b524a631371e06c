"""The flags of a lab, a sweep or an episode, and how far each episode has been reviewed."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from scoreledger.api.corrections import author_and_reason, new_request_id
from scoreledger.api.open_tables import When, open_database, select
from scoreledger.errors import InputError
from scoreledger.judge import protocol as p
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.lookup import find_episode, names_an_episode, short
from scoreledger.ledger.sql import literal
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Rows
from scoreledger.projections.selection import Selection
from scoreledger.runner.lab_session import ask_judge

_FLAG_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]+")


@dataclass(frozen=True)
class Review:
    """The review of finished episodes that are not superseded. Each part is computed on demand."""

    database: Database
    selection: Selection

    @cached_property
    def flags(self) -> Rows:
        """Flags of rewarded episodes come first."""
        return self.database.rows(f"""
            SELECT flags.*, sweep, task, agent, model, reward, original_reward, disqualified
            FROM flags
            JOIN episodes USING (episode_id)
            JOIN log.review_status USING (episode_id)
            WHERE {self.selection.condition}
            ORDER BY is_rewarded DESC, sweep, task, episode_id, step NULLS FIRST, flag_id
        """)

    @cached_property
    def episodes(self) -> Rows:
        return self.database.rows(f"""
            SELECT episode_id, sweep, task, agent, model, reward,
                review_status.* EXCLUDE (episode_id)
            FROM log.review_status JOIN episodes USING (episode_id)
            WHERE {self.selection.condition}
            ORDER BY sweep, task, attempt, episode_id
        """)

    @cached_property
    def by_models(self) -> Rows:
        """A row for each model and rubric."""
        return self.database.rows(f"""
            SELECT model, rubric, to_json(histogram(verdict)) AS verdicts,
                sum(calls)::BIGINT AS calls, fsum(cost_usd) AS cost_usd
            FROM reviews WHERE {self.selection.condition}
            GROUP BY model, rubric ORDER BY max(time)
        """)


def review(
    lab: str, name: str | None, *, reward: str | None, as_of: When, warn: Callable[[str], None]
) -> Review:
    """`name` is a sweep's or an episode's."""
    database = open_database(lab, as_of, reward=reward, needs_rules="flag", warn=warn)
    return Review(database, select_by_name(database, name))


def select_by_name(database: Database, name: str | None) -> Selection:
    if name is not None and names_an_episode(database.state, name):
        return Selection({find_episode(database.state, name)})
    return select(database, name)


def dismiss(
    lab: LabFolder,
    names: Iterable[str],
    *,
    reason: str,
    author: str | None = None,
    undo: bool = False,
    warn: Callable[[str], None],
) -> list[str]:
    """Each name is a flag's id, or an episode's for all its flags. Returns the ids that changed."""
    author, reason = author_and_reason(author, reason)
    database = open_database(lab.location, needs_rules="flag", warn=warn)
    due = defaultdict[str, dict[str, None]](dict)
    for name in names:
        for flag_id, episode_id, status in _flags_named(database, name):
            if (status == "dismissed") == bool(undo):
                due[episode_id][flag_id] = None
    dismissals = {
        id_: ev.Dismissal(new_request_id(), author, reason, tuple(flags), not undo)
        for id_, flags in due.items()
    }
    if dismissals:
        ask_judge(lab, [p.Mark(id_, dismissal=one) for id_, one in dismissals.items()])
    return [flag_id for flags in due.values() for flag_id in flags]


def _flags_named(database: Database, name: str) -> list[tuple[str, str, str]]:
    query = "SELECT flag_id, episode_id, status FROM flags WHERE"
    if _FLAG_ID.fullmatch(typed := name.strip().lower()):
        found = database.rows(f"{query} flag_id = {literal(typed)}").values
        problem = f"no flag {name!r}"
    else:
        episode_id = find_episode(database.state, name)
        found = database.rows(f"{query} episode_id = {literal(episode_id)}").values
        problem = f"episode {short(episode_id)} has no flag"
    if not found:
        raise InputError(f"{problem}: `scoreledger review` lists them")
    return [(flag_id, episode_id, status) for flag_id, episode_id, status in found]

"""The page of one episode."""

import asyncio
import os
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from scoreledger.api.publish import Contents, PayloadReader
from scoreledger.dashboard.charts import Chart, Series, time_unit
from scoreledger.dashboard.pages import submission as contents
from scoreledger.dashboard.pages.submission import submission_rows
from scoreledger.dashboard.pages.timeline import Timeline, in_words, timeline_page
from scoreledger.dashboard.routes import Context, Page, Pager
from scoreledger.errors import InputError
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.reader import Source
from scoreledger.ledger.fold.lookup import find_episode, short
from scoreledger.ledger.sql import identifier, literal, literals
from scoreledger.projections.database import Database
from scoreledger.projections.headline import make_headline_episodes
from scoreledger.projections.report import BUDGET
from scoreledger.projections.rows import Record
from scoreledger.projections.selection import Selection

MOST_DOTS = 1000


class EpisodeDetails(NamedTuple):
    episode: Record
    failure: Record | None
    scores: list[Record]  # all its rises, up to MOST_DOTS, and as many of the rest
    marks: list[Record]  # where it was resumed


def episode_page(
    database: Database, selection: Selection, equal: Mapping[str, str | None], span: range
) -> tuple[list[Record], int]:
    """With the number that there are on all pages. Those that are running come first."""
    tests = (f"{identifier(name)} = {literal(value)}" for name, value in equal.items() if value)
    rows = database.rows(f"""
        SELECT * EXCLUDE (detail), count(*) OVER () AS total
        FROM episodes WHERE {" AND ".join([selection.condition, *tests])}
        ORDER BY status <> 'running', sweep, stream, position, task, agent, model, planned_at,
            {", ".join(BUDGET)}, attempt, episode_id
        LIMIT {len(span)} OFFSET {span.start}
    """).records()
    return rows, rows[0]["total"] if rows else 0


def of_cohort(database: Database, selection: Selection, cohort: str) -> Selection:
    make_headline_episodes(database, selection)
    rows = database.rows(
        f"SELECT episode_id FROM _headline_episodes WHERE cohort::VARCHAR = {literal(cohort)}"
    )
    return selection._replace(episodes=[id_ for (id_,) in rows.values])


def agent_variants(database: Database, selection: Selection) -> list[Record]:
    return database.rows(f"""
        SELECT DISTINCT agent, model, agent_digest, settings
        FROM episodes WHERE {selection.condition}
    """).records()


def episode_details(database: Database, episodes: Collection[str]) -> dict[str, EpisodeDetails]:
    chosen = f"episode_id IN ({literals(episodes)})"
    rows = database.rows(f"FROM episodes WHERE {chosen}").records()
    has_failed = any(row["failure_category"] for row in rows)
    failures = _by_episode(database, f"FROM failures WHERE {chosen}") if has_failed else {}
    scores = _by_episode(
        database,
        f"""
        SELECT episode_id, n, t, score, best FROM (
            SELECT *, n = min(n) OVER (PARTITION BY episode_id, best) AS is_rise
            FROM submissions WHERE {chosen} AND score IS NOT NULL
        )
        WINDOW alike AS (PARTITION BY episode_id, is_rise)
        QUALIFY (row_number() OVER (alike ORDER BY n DESC) - 1)
            % (count(*) OVER alike // {MOST_DOTS} + 1) = 0
        ORDER BY n
        """,
    )
    marks = _by_episode(
        database,
        f"""
        SELECT episode_id, try_number, (body ->> 't')::DOUBLE AS t
        FROM events WHERE {chosen} AND type = 'episode.interrupted' ORDER BY seq
        """,
    )
    return {
        (id_ := row["episode_id"]): EpisodeDetails(
            row,
            next(iter(failures.get(id_, ())), None),
            scores[id_],
            [mark for mark in marks[id_] if mark["try_number"] == row["tries"] - 1],
        )
        for row in rows
    }


def _by_episode(database: Database, query: str) -> defaultdict[str, list[Record]]:
    found = defaultdict[str, list[Record]](list)
    for row in database.rows(query).records():
        found[row["episode_id"]].append(row)
    return found


MOST_ENTRY_CHARS = 8000
_MOST_SHOWN_BYTES = 32 * 2**20


def episode(view: Page, source: Source) -> Context:
    database, route = view.database, view.route
    id_, span = find_episode(database.state, route.id or ""), view.span(100, 0)
    timeline = timeline_page(database, id_, route.kind, span, newest_first=route.order == "newest")
    audit = f"scoreledger audit {short(id_)} --lab {lab_argument(source)}"
    found = episode_context(episode_details(database, [id_])[id_], timeline, MOST_ENTRY_CHARS)
    return found | {"pager": Pager(span, timeline.total, "entry"), "audit": audit}


def episode_context(dossier: EpisodeDetails, timeline: Timeline, most_chars: int) -> Context:
    return {
        "episode": dossier.episode,
        "failure": dossier.failure,
        "chart": _chart(dossier) if dossier.scores else None,
        "entries": [(row, in_words(row, most_chars)) for row in timeline.entries],
        "total": timeline.total,
    }


def submission(view: Page, source: Source) -> Context:
    found = find_submission(view.database, view.route.id, view.route.event)
    refs = shown_refs(found, _MOST_SHOWN_BYTES)
    stored = asyncio.run(PayloadReader(source, view.database, [found["episode_id"]]).run(refs))
    return submission_context(view.database, found, stored.contents)


def find_submission(database: Database, episode_id: str | None, event: int | None) -> Record:
    id_ = find_episode(database.state, episode_id or "")
    if event is None or not (found := submission_rows(database, [id_], f"index = {event}")):
        raise InputError(f"episode {short(id_)} has no such submission: choose one in its timeline")
    return found[0]


def shown_refs(found: Record, most_bytes: int) -> set[str]:
    pairs = ((found["ref"], found["size"]), (found["previous_ref"], found["previous_size"]))
    return {ref for ref, size in pairs if ref and size <= most_bytes}


def submission_context(database: Database, found: Record, stored: Contents) -> Context:
    before, after = (
        None if (data := stored.get(ref)) is None else contents.readable(data)
        for ref in (found["previous_ref"], found["ref"])
    )
    difference = None
    if before and after and "binary" not in (before.form, after.form):
        difference = contents.difference(before, after)
    tries = database.state.episodes[found["episode_id"]].tries
    return {
        "sent": found,
        "task": database.state.specs[found["episode_id"]].task,
        "has_tries": len(tries) > 1,
        "content": after,
        "redaction": database.state.redacted.get(found["ref"]),
        "before": before,
        "difference": difference,
    }


def _chart(dossier: EpisodeDetails) -> Chart:
    scores, used = dossier.scores, dossier.episode["used_sec"] or 0
    end = max(used, scores[-1]["t"])
    unit, unit_name = time_unit(end)
    x, best = [one["t"] / unit for one in scores], [one["best"] for one in scores]
    series = [
        Series("Best so far", 0, "steps", [*x, end / unit], [*best, best[-1]]),
        Series("Each submission", 1, "dots", x, [one["score"] for one in scores]),
    ]
    marks = [(mark["t"] / unit, "interrupted") for mark in dossier.marks]
    return Chart(f"Budget used ({unit_name})", "Score", series, marks=marks)


def lab_argument(source: Source) -> str:
    if isinstance(source.place, RemoteLab):
        return shlex.quote(source.place.location)
    place = source.place if isinstance(source.place, Path) else source.place.root
    return shlex.quote(min(str(place), os.path.relpath(place), key=len))

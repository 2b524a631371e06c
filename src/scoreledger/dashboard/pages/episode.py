"""The page of one episode: its figures, evidence, chart and timeline."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from scoreledger.api.score_basis import Grading, VerifiedTables
from scoreledger.dashboard.chart_data import Chart, Series
from scoreledger.dashboard.page_context import Context, Page, Pager, lab_argument
from scoreledger.dashboard.pages.episode_timeline import Timeline, in_words, timeline_page
from scoreledger.dashboard.pages.evidence import locate_evidence
from scoreledger.ledger.fold.lookup import find_episode, short
from scoreledger.ledger.sql import literals
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record

MOST_DOTS = 1000
MOST_ENTRY_CHARS = 8000


class EpisodeDetails(NamedTuple):
    episode: Record
    failure: Record | None
    scores: list[Record]  # its new bests, up to MOST_DOTS, and as many other scores
    marks: list[Record]  # where it was interrupted


def episode(page: Page, tables: VerifiedTables) -> Context:
    database, route = page.database, page.route
    id_, is_newest_first = find_episode(database.state, route.id or ""), route.order == "newest"
    timeline, span = timeline_page(
        database, id_, route.kind, page.span(100, 0), newest_first=is_newest_first, at=route.event
    )
    audit = f"scoreledger audit {short(id_)} --lab {lab_argument(tables.source)}"
    found = episode_context(episode_details(database, [id_])[id_], timeline, MOST_ENTRY_CHARS)
    if found["failure"]:
        locate_evidence(database, [found["failure"]])
    grading = Grading(id_, found["episode"]["tries"], found["episode"]["regrades"])
    return found | {
        "pager": Pager(span, timeline.total, "entry"),
        "audit": audit,
        "has_replay": bool(tables.replays.get(id_)),
        "audited": (tables.audited or {}).get(grading),
    }


def episode_context(details: EpisodeDetails, timeline: Timeline, most_chars: int) -> Context:
    return {
        "episode": details.episode,
        "failure": details.failure,
        "chart": _chart(details) if details.scores else None,
        "entries": [(row, in_words(row, most_chars)) for row in timeline.entries],
        "total": timeline.total,
    }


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


def _chart(details: EpisodeDetails) -> Chart:
    x, best, scores = ([one[name] for one in details.scores] for name in ("t", "best", "score"))
    end = max(details.episode["used_sec"] or 0, x[-1])
    series = [
        Series("Best so far", 0, "steps", [*x, end], [*best, best[-1]]),
        Series("Each submission", 1, "dots", x, scores),
    ]
    marks = [(mark["t"], "interrupted") for mark in details.marks]
    return Chart("Budget used", "Score", series, x_kind="duration", marks=marks)

"""All the pages as one file that needs no server and no network.

The report has the dashboard's pages that are not empty, and one on how to audit them. Transcripts,
Review and Search are only in `view`. It holds submissions and agents' steps, so it is checked for
secrets. It withholds redacted text, and scorers' notes that could reveal hidden data.

It shows a limited number of episodes, submissions and charts, but its totals, leaderboards and
curves count every episode. To see others in detail, give `--sweep` or `--tag`.
"""

import asyncio
import gzip
from base64 import b64encode
from collections.abc import Iterable
from hashlib import sha256
from typing import get_args

from markupsafe import Markup
from msgspec.structs import replace

from scoreledger.api.episode_payloads import EpisodeReader
from scoreledger.api.score_basis import score_basis, verify_if_bundle
from scoreledger.api.score_card import audit_instructions
from scoreledger.dashboard.page_context import Axis, Context, Page, Route, lab_name
from scoreledger.dashboard.pages import episode, submission
from scoreledger.dashboard.pages.episode_timeline import Timeline, abridged_timelines
from scoreledger.dashboard.render import CONTENT_POLICY, PAGES, asset, render
from scoreledger.lab.reader import Source
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Record
from scoreledger.projections.selection import Selection

MOST_EPISODES = 200
MOST_ENTRIES = 100  # of each
MOST_SUBMISSIONS = 1000
_MOST_GROUPINGS = 8
_MOST_VALUES = 50  # of a tag to group by
_TIMELINE_CHARS = 6_000_000
_SUBMISSION_BYTES = 2_000_000
_MOST_BYTES_OF_ONE = 200_000


def html_report(source: Source, database: Database, home: Route) -> str:
    anchors: dict[Route, str] = {}

    def page_at(route: Route) -> Page:
        return Page(database, route, home, anchors.get)

    verify_if_bundle(source)
    ids = _notable_episodes(database, page_at(home).selection)
    timelines = abridged_timelines(database, ids, MOST_ENTRIES)
    submissions = _submissions_to_include(database, timelines)
    refs = {ref for one in submissions for ref in submission.shown_refs(one, _MOST_BYTES_OF_ONE)}
    payloads = asyncio.run(EpisodeReader(source, database, ids).read(refs, verify=True))

    contexts: dict[Route, Context] = {}
    for route, anchor in _sections(page_at(home)).items():
        if _has_content(route, context := PAGES[route.name](page_at(route))):
            anchors[route], contexts[route] = anchor, context
    n_entries = sum(len(one.entries) for one in timelines.values())
    most_chars = min(_TIMELINE_CHARS // max(n_entries, 1), episode.MOST_ENTRY_CHARS)
    for id_, details in episode.episode_details(database, ids).items():
        anchors[route := replace(home, name="episode", id=id_)] = f"episode-{id_}"
        contexts[route] = episode.episode_context(details, timelines[id_], most_chars)
    for one in submissions:
        route = replace(home, name="submission", id=one["episode_id"], event=one["seq"])
        anchors[route] = f"submission-{one['episode_id']}-{one['seq']}"
        contexts[route] = submission.submission_context(database, one, payloads.contents)

    pages = [
        (anchors[route], route, render(route.name, context | {"page": page_at(route)}))
        for route, context in contexts.items()
    ]
    has_charts = any("data-chart" in html for *_, html in pages)
    return render(
        "report",
        _assets(has_charts)
        | {"lab": lab_name(source), "page": page_at(home), "pages": pages, "n_episodes": len(ids)}
        | {"audit": audit_instructions(source, page_at(home).report, payloads, home.tag)}
        | {"basis": score_basis(source, page_at(home).report)},
    )


def _notable_episodes(database: Database, selection: Selection) -> list[str]:
    """Disputed ones, then each agent's best on each task, then failures, and then the rest."""
    rows = database.rows(f"""
        SELECT episode_id FROM episodes WHERE {selection.condition} AND status <> 'planned'
        ORDER BY disputed DESC,
            row_number() OVER (
                PARTITION BY task, agent, model ORDER BY reward DESC NULLS LAST, episode_id
            ) = 1 DESC,
            failure_category IS NULL, planned_at, episode_id
        LIMIT {MOST_EPISODES}
    """)
    return [id_ for (id_,) in rows.values]


def _sections(page: Page) -> dict[Route, str]:
    home = page.route
    anchors = {replace(home, name=name): name for name in PAGES}
    for axis in get_args(Axis.__value__):
        anchors.setdefault(replace(home, name="curves", x=axis), f"curves-by-{axis}")
    tags = [
        t for t, values in page.tags.items() if t not in home.by and len(values) <= _MOST_VALUES
    ]
    for number, tag in enumerate(tags[:_MOST_GROUPINGS]):
        anchors[replace(home, by=(*home.by, tag))] = f"overview-by-{number}"
    return anchors


def _has_content(route: Route, context: Context) -> bool:
    """An empty page only gives advice on what to run, which is of no use in a report."""
    match route.name:
        case "curves":
            return any(panel["chart"].series for panel in context["panels"])
        case "budgets" | "streams":
            return bool(context["pager"].total)
        case "spend":
            return bool(context["over_time"])
        case "projections":
            return bool(context["tables"] or context["problems"] or context["bundled"])
    return True


def _submissions_to_include(database: Database, timelines: dict[str, Timeline]) -> list[Record]:
    """Every episode's best comes before any episode's second best."""
    ranks: dict[tuple[str, int], int] = {}
    for id_, timeline in timelines.items():
        shown = [row for row in timeline.entries[::-1] if row["kind"] == "submission"]
        shown.sort(key=lambda row: not row["is_rise"])
        ranks |= {(id_, row["seq"]): rank for rank, row in enumerate(shown)}
    wanted = sorted(ranks, key=ranks.__getitem__)[:MOST_SUBMISSIONS]
    if not wanted:
        return []
    # An id on the log is hexadecimal, so it is safe within quotes.
    rows = submission.submission_rows(
        database, timelines, f"(episode_id, seq) IN (VALUES {', '.join(map(str, wanted))})"
    )
    rows.sort(key=lambda row: ranks[row["episode_id"], row["seq"]])
    room, kept = _SUBMISSION_BYTES, []
    for row in rows:
        if (cost := row["size"] if row["size"] <= _MOST_BYTES_OF_ONE else 0) <= room:
            room -= cost
            kept.append(row)
    return kept


def _assets(has_charts: bool) -> Context:
    """Plotly is packed to a third of its size, and unpacked when a chart is first shown."""
    script = asset("charts.js") + asset("report.js")
    plotly = asset("plotly.js") if has_charts else ""
    return {
        "style": Markup(asset("style.css")),
        "script": Markup(script),
        "plotly": Markup(b64encode(gzip.compress(plotly.encode(), 6, mtime=0)).decode()),
        "policy": f"{CONTENT_POLICY}; form-action 'none'; script-src {_hashes([script, plotly])}",
    }


def _hashes(scripts: Iterable[str]) -> str:
    digests = (b64encode(sha256(script.encode()).digest()).decode() for script in scripts if script)
    return " ".join(f"'sha256-{digest}'" for digest in digests)

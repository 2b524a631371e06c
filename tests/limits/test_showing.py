"""What pages, reports and the terminal leave out, on the golden lab and with lowered limits."""

import asyncio
import re
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from scoreledger.api import cluster, open_tables
from scoreledger.api import score_card as card_contents
from scoreledger.api.reports import Report
from scoreledger.api.task_check.declared_checks import Findings
from scoreledger.cli.options import Format
from scoreledger.cli.render import audit, failures, progress_bars, report, score_card
from scoreledger.cli.render import status as render_status
from scoreledger.cli.render.progress import RunningEpisode
from scoreledger.dashboard import html_report
from scoreledger.dashboard.chart_data import thinned
from scoreledger.dashboard.page_context import Page, Route
from scoreledger.dashboard.pages import curves, episode, leaderboards, overview, submission
from scoreledger.dashboard.pages.episode_timeline import abridged_timelines, in_words
from scoreledger.dashboard.render import PAGES
from scoreledger.judge.audit.findings import Comparison, Finding
from scoreledger.lab.reader import Source
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Rows
from scoreledger.projections.ranking import rankings, standings
from scoreledger.projections.selection import Selection
from tests.limits.table import lower, row
from tests.support.golden import unpack_lab
from tests.support.logs import SPEC
from tests.support.project import Project


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    unpack_lab(project := Project(tmp_path_factory.mktemp("showing")))
    project.write("lab/projections/many.sql", "FROM range(100000)")
    return Source.at(project.lab)


@pytest.fixture(scope="module")
def database(source):
    return asyncio.run(Database.of(source))


@pytest.fixture(scope="module")
def searched(database):
    """An episode with several submissions."""
    query = "SELECT episode_id FROM episodes WHERE used_n_submissions = 3 AND sweep ^@ 'run'"
    return database.rows(database.ready_for(query)).values[0][0]


def page(database, name, *, in_report=False):
    return PAGES[name](Page(database, Route(name), Route() if in_report else None))


def reported(source, database, monkeypatch):
    """The contexts of a report's pages of episodes and submissions, which are not drawn."""
    found = {"episode": [], "submission": []}
    monkeypatch.setattr(html_report, "_sections", lambda _: {})
    monkeypatch.setattr(
        html_report, "render", lambda name, one: found.get(name, []).append(one) or ""
    )
    html_report.html_report(source, database, Route())
    return found["episode"], found["submission"]


@row("Series of a chart")
def test_series(database, monkeypatch, limit):
    lower(monkeypatch, curves, "MOST_SERIES", limit, 0)
    panels = page(database, "curves")["panels"]
    assert panels and all(one["left_out"] and not one["chart"].series for one in panels)


@row("Points of a curve")
def test_points(limit):
    assert limit == curves.MOST_POINTS
    kept = thinned(range(limit + 1))
    assert (len(kept), kept[0], kept[-1]) == (limit, 0, limit)


@row("Dots of an episode's chart")
def test_dots(database, searched, monkeypatch, limit):
    every = episode.episode_details(database, [searched])[searched].scores
    lower(monkeypatch, episode, "MOST_DOTS", limit, 1)
    assert 0 < len(episode.episode_details(database, [searched])[searched].scores) < len(every)


@row("Rows of a leaderboard")
def test_standings(database, limit):
    board, *_ = standings(database, rankings(database, Selection()))
    shown = leaderboards.leaderboard(board._replace(rows=board.rows[:1] * (limit + 1)))
    assert (len(shown["rows"]), shown["left_out"]) == (limit, 1)


@row("Running episodes in the overview")
def test_running_episodes(database, monkeypatch, limit):
    totals, listing = overview._totals, overview.episode_rows
    monkeypatch.setattr(overview, "_totals", lambda *given: totals(*given) | {"running": 1})
    monkeypatch.setattr(overview, "episode_rows", lambda a, b, _, span: listing(a, b, [], span))
    lower(monkeypatch, overview, "_MOST_RUNNING", limit, 2)
    assert len(page(database, "overview")["running"]) == 2


@row("Episodes under a category of failure")
def test_episodes_of_a_category(database, monkeypatch, limit):
    span = Page.span
    monkeypatch.setattr(Page, "span", lambda v, *n: range(0) if n == limit else span(v, *n))
    categories = [one for _, found in page(database, "failures")["agents"] for one in found]
    assert categories and all(one["episodes"] and not one["shown"] for one in categories)


@row("Values offered for a tag")
def test_values_of_a_tag(database, monkeypatch, limit):
    [name, [value, *_]], *_ = open_tables.tag_values(database).items()
    lower(monkeypatch, open_tables, "MOST_TAG_VALUES", limit, 0)
    assert open_tables.tag_values(database)[name] == []
    assert open_tables.select(database, None, [f"{name}={value}"]).episodes


@row("An entry of a timeline")
def test_entries(limit):
    half = "x" * (limit // 2)
    step = {"kind": "step", "type": "trial.log", "file": "a", "body": {"text": f"{half}y{half}"}}
    detail = in_words(step, episode.MOST_ENTRY_CHARS).detail
    assert detail == f"{half}\n[… 1 characters left out …]\n{half}"


@row("A submission that is shown")
def test_shown_submissions(limit):
    in_code = (submission._MOST_SHOWN_BYTES, html_report._MOST_BYTES_OF_ONE)
    for most, own in zip(limit, in_code, strict=True):
        pair = {"ref": "small", "size": most, "previous_ref": "large", "previous_size": most + 1}
        assert submission.shown_refs(pair, own) == {"small"}


@row("Its text, or its bytes if it is no text")
def test_contents(limit):
    for byte, most in zip((b"x", b"\0"), limit, strict=True):
        whole, cut = (submission.readable(byte * n) for n in (most, most + 1))
        assert (whole.is_cut, cut.is_cut, cut.text) == (False, True, whole.text)


@row("Lines compared with the submission before")
def test_differences(limit):
    def last_line(count):
        rest = "".join(f"{n}\n" for n in range(count - 2))
        before, after = (submission.readable(f"{end}\n{rest}{end}".encode()) for end in "ab")
        return submission.difference(before, after)[-1].text

    assert last_line(limit) != last_line(limit + 1) == "the rest is not compared"


@row("Episodes in detail")
def test_episodes_of_a_report(source, database, monkeypatch, limit):
    lower(monkeypatch, html_report, "MOST_EPISODES", limit, 2)
    assert len(reported(source, database, monkeypatch)[0]) == 2


@row("Entries of a timeline")
def test_timelines_of_a_report(database, searched, limit):
    assert limit == html_report.MOST_ENTRIES
    timeline = abridged_timelines(database, [searched], 2)[searched]
    assert [one["kind"] for one in timeline.entries] == ["milestone"] * 2 and timeline.total > 2


@row("Text of all timelines")
def test_text_of_a_report(source, database, monkeypatch, limit):
    lower(monkeypatch, html_report, "_TIMELINE_CHARS", limit, 1)
    shown, _ = reported(source, database, monkeypatch)
    details = [entry.detail for one in shown for _, entry in one["entries"] if entry.detail]
    assert details and all("characters left out" in detail for detail in details)


@row("Submissions")
def test_submissions_of_a_report(database, searched, monkeypatch, limit):
    timelines = abridged_timelines(database, [searched], 100)
    lower(monkeypatch, html_report, "MOST_SUBMISSIONS", limit[0], 2)
    best, _ = html_report._submissions_to_include(database, timelines)
    lower(monkeypatch, html_report, "_SUBMISSION_BYTES", limit[1], best["size"])
    assert html_report._submissions_to_include(database, timelines) == [best]


def holds_only_its_span(database, monkeypatch, limit, name, items):
    assert page(database, name, in_report=True)[items]
    span = Page.span
    with monkeypatch.context() as patched:
        patched.setattr(Page, "span", lambda v, *n: range(0) if n[1] == limit else span(v, *n))
        return not page(database, name, in_report=True)[items]


@row("Charts on a page")
def test_charts_of_a_report(database, monkeypatch, limit):
    assert holds_only_its_span(database, monkeypatch, limit, "curves", "panels")


@row("Leaderboards, and agents under Failures")
def test_leaderboards_of_a_report(database, monkeypatch, limit):
    assert holds_only_its_span(database, monkeypatch, limit, "overview", "boards")
    assert holds_only_its_span(database, monkeypatch, limit, "failures", "agents")


@row("Rows under Episodes")
def test_rows_of_episodes(database, monkeypatch, limit):
    assert holds_only_its_span(database, monkeypatch, limit, "episodes", "rows")


@row("Rows of a projection")
def test_rows_of_a_projection(database, limit):
    [table] = page(database, "projections", in_report=True)["tables"]
    assert len(table["rows"].values) == limit


@row("Tags to group by")
def test_groupings(limit):
    count, values = limit
    known = {"wide": range(values + 1)} | {str(n): range(values) for n in range(count + 1)}
    routes = html_report._sections(SimpleNamespace(route=Route(), tags=known))
    assert [route.by for route in routes if route.by] == [(str(n),) for n in range(count)]


@row("A submission that a score card quotes")
def test_score_cards(source, database, monkeypatch, capsys, limit):
    def card():
        score_card.print_score_card(
            card_contents.score_card(source, Report(database, Selection())), []
        )
        return capsys.readouterr().out

    lower(monkeypatch, score_card, "_QUOTED_CHARS", limit[1], 1)
    assert re.search(r"It begins:\s+```text\n.\n```", card())
    lower(monkeypatch, card_contents, "_MOST_QUOTED_BYTES", limit[0], 0)
    assert "It begins" not in (without := card()) and "is in the bundle" in without


@row("Running episodes in the live display")
def test_live_display(limit):
    with progress_bars.ProgressBars(limit + 1) as board:
        for name in map(str, range(limit + 1)):
            board.running[name] = RunningEpisode(replace(SPEC, id=name), lambda: 0, 0, None)
        rows, summary = board._render().renderables
    assert rows.row_count == limit and f"{limit + 1} running" in summary.plain


@row("Episodes of a category in `failures`")
def test_failures(capsys, limit):
    marker = {"text": "the marker", "file": None, "event": None}
    failed = [{"episode_id": "e", "task": "t", "evidence": [marker]}] * (limit + 1)
    for is_whole in (False, True):
        failures._show_evidence("provider", failed, Format.TABLE, is_whole=is_whole)
        assert capsys.readouterr().out.count("the marker") == limit + is_whole


@row("Rows of a projection in `report`")
def test_projections_in_a_terminal(database, capsys, limit):
    report.show_projections(Report(database, Selection()), Format.TABLE)
    assert capsys.readouterr().out.split()[-1] == str(limit - 1)


@row("Scores of an episode in `audit`")
def test_audits(limit):
    assert limit == (audit._MAX_ROWS_ALONE, audit._MAX_ROWS_AMONG_OTHERS)
    for most in limit:
        found = [Finding(False, n, n, 0, Comparison("matches"), False) for n in range(most + 1)]
        shown = [len(audit._worth_showing(one, most)) for one in (found[1:], found)]
        assert shown == [most, 2]


@row("Workers under `status`")
def test_workers(capsys, limit):
    workers = Rows(("worker", "labels", "problem"), [("machine", [], None)] * (limit + 1))
    render_status.show_cluster(cluster.Cluster(1, workers, []), Format.TABLE)
    assert capsys.readouterr().out.count("machine") == limit
    render_status.show_workers(cluster.Cluster(1, workers, []), Format.TABLE)
    assert capsys.readouterr().out.count("machine") == limit + 1


@row("A finding of `task check`")
def test_findings(limit):
    half, findings = "x" * (limit // 2), Findings("task")
    for middle in ("", "y"):
        findings.note("loads", half + middle + half)
    assert [one.detail for one in findings.rows] == [half + half, f"{half} ... {half}"]

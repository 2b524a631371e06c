"""The numbers that the pages draw, against ones worked out by hand."""

import re
from types import SimpleNamespace

import pytest

from scoreledger.api.display_names import variant_among
from scoreledger.dashboard.chart_data import Styles, thinned
from scoreledger.dashboard.pages.episode_timeline import in_words
from scoreledger.projections.report import AGENT_SETUP
from tests.support.dashboard import viewing

CLIMBER = """
    for value in [[1, 5, 3], ["raise", 2, 9]][int(os.environ["SCORELEDGER_ATTEMPT"])]:
        if call("/usage", {"n_input_tokens": 100, "cost_usd": 0.5})[0] == 200:
            call("/submit", value)
"""
LEARNER = """
    memory = STATE / "memory" if "SCORELEDGER_STATE_DIR" in os.environ else WORK / "memory"
    steps = len(memory.read_text()) if memory.exists() else 0
    memory.write_text("x" * (steps + 1))
    submit([4, 8, 3][steps])
"""


def points(series, *names):
    return list(zip(*(series[name] for name in names), strict=True))


def test_anytime_curves_and_budget_scaling(project):
    run = ("run", project.task(), *project.local(CLIMBER), "-n", 2)
    project.cli(*run, "--max-evals", 3, "--tag", "size=large")
    project.cli(*run, "--max-evals", 2, "--tag", "size=small")
    expected = [(0.5, 0, 1), (3.5, 2, 5), (7, 5, 9)]
    with viewing(project) as dashboard:
        for axis, step in {"submissions": 1, "tokens": 100, "dollars": 0.5}.items():
            [chart] = dashboard.get(f"curves?x={axis}&tag=size=large").charts
            [series] = chart["series"]
            assert series["x"] == [step, 2 * step, 3 * step]
            assert points(series, "y", "low", "high") == expected
        [by_time] = dashboard.get("curves").charts
        assert sorted(series["y"][-1] for series in by_time["series"]) == [3.5, 7]

        [scaling] = dashboard.get("budgets").charts
        assert points(*scaling["series"], "x", "y") == [(2, 3.5), (3, 7)]

        board = dashboard.get("?by=size").words
        assert board.index("size=large 7") < board.index("size=small 3.5")
        assert "Cost $3.00 reported by 2 of 2" in dashboard.get("?tag=size=large").words


def test_an_agents_series_keep_their_styles_from_chart_to_chart():
    agent = dict.fromkeys(AGENT_SETUP, "ada")
    styles = Styles(SimpleNamespace(rows=lambda _: SimpleNamespace(records=lambda: [agent])))
    charts = [["small", "large"], ["large", "small"], ["large"], ["new", "small"], ["new", "large"]]
    expected = [[0, 1], [1, 0], [1], [1, 0], [1, 0]]
    assert [styles.of([agent] * len(names), names) for names in charts] == expected


def test_a_leaderboard_row_leads_to_its_own_episodes(project):
    for score in (3, 8):
        project.cli("run", project.task(), *project.local(f"submit({score})", f"a{score}"))
    by_reward = project.column("SELECT episode_id FROM episodes ORDER BY reward DESC")
    with viewing(project) as dashboard:
        links = re.findall(r'href="(episodes\?cohort=\d+[^"]*)"', dashboard.get().text)
        lists = [dashboard.get(link.replace("&amp;", "&")) for link in links]
    assert [[id_ for id_ in by_reward if id_ in page.text] for page in lists] == [
        [id_] for id_ in by_reward
    ]
    assert all("variant" in page.words for page in lists)
    project.cli("report", "--output", "report.HTML")
    assert (project.root / "report.HTML").read_text().lower().startswith("<!doctype html>")


def test_a_variant_is_named_only_where_the_agent_has_several_with_that_model():
    records = [
        {"agent": "a", "model": model, "agent_digest": digit * 64, "settings": None}
        for model, digit in (("small", "1"), ("small", "2"), ("large", "3"), ("large", "3"))
    ]
    named = list(map(variant_among(records), records))
    assert [name and name[:10] for name in named] == ["variant 11", "variant 22", None, None]


def test_learning_curves_transfer_and_forgetting(project):
    first, second, agent = project.task("first"), project.task("second"), project.local(LEARNER)
    project.cli("stream", "lessons", first, second, first, *agent)
    project.cli("run", second, *agent)
    with viewing(project) as dashboard:
        page = dashboard.get("streams")
    assert [series["y"] for chart in page.charts for series in chart["series"]] == [
        [4, 8, 3],
        [4, 6, 5],
    ]
    assert "Alone Transfer local-command second 8 (1) 4 (1) +4" in page.words
    assert "Runs Forgetting local-command first 0 to 2 1 +1" in page.words


@pytest.mark.thorough
def test_a_stream_that_is_run_again_with_fewer_and_other_tasks(project):
    first, second, third = map(project.task, ("first", "second", "third"))
    for tasks in ((first, second, first), (first, third)):
        project.cli("stream", "lessons", *tasks, *project.local(LEARNER))
    with viewing(project) as dashboard:
        each, _ = dashboard.get("streams").charts
    assert (each["ticks"], each["series"][0]["y"]) == ([[0, "0 first"], [1, "1 third"]], [4, 8])


@pytest.mark.parametrize("count", [0, 5, 300, 301, 10_000])
def test_a_long_curve_keeps_its_ends(count):
    kept = thinned(range(count))
    assert len(set(kept)) == min(count, 300)
    assert (kept[:1], kept[-1:]) == ([0][:count], [count - 1][:count])


@pytest.mark.parametrize(
    ("why", "summary"),
    [
        ("stopped", "its runner was told to stop"),
        ("silent", "its runner died or stopped answering"),
    ],
)
def test_a_timeline_says_why_an_episode_was_interrupted(why, summary):
    row = {"kind": "milestone", "type": "episode.interrupted", "body": {"why": why}, "notes": None}
    assert in_words(row, 100).summary == summary

"""The eleven metrics that tide-eval also has, on DataFrames and from SQL."""

import json
from math import inf, nan

import duckdb
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

from scoreledger import InputError, metrics
from scoreledger.projections.metrics.macros import NAMES, define_macros
from tests.support.project import REPOSITORY

CASES = REPOSITORY.parent / "shared/data/metrics-cases.json"
TRACES = pd.DataFrame(
    {
        "episode_id": ["e1", "e1", "e1", "e2", "e2"],
        "key": ["k1#t0", "k1#t1", "k1#t2", "k2#t0", "k2#t1"],
        "task": "A",
        "t": [1.0, 2.0, 4.0, 1.0, 3.0],
        "score": [0.5, nan, 0.75, 0.25, 1.0],
        "best": [0.5, 0.5, 0.75, 0.25, 1.0],
    }
)
EPISODES = pd.DataFrame(
    {
        "agent": ["x", "x", "x", "x", "y", "y", "y"],
        "task": ["A", "B", "A", "B", "A", "B", "A"],
        "stream": "s",
        "position": [0, 1, 2, 3, 0, 1, 2],
        "budget_sec": [60.0, 60.0, 60.0, 60.0, 120.0, 120.0, 120.0],
        "used_n_total_tokens": [10.0, 20.0, 0.0, 30.0, nan, 5.0, 15.0],
        "reward": [1.0, 0.25, 0.5, nan, 0.0, 1.0, 0.75],
    }
)


def decoded(value):
    if not isinstance(value, dict):
        return value
    if "series" in value:
        return pd.Series(value["series"], dtype=float)
    columns = value["frame"].items()
    return pd.DataFrame({k: [nan if v is None else v for v in vs] for k, vs in columns})


def assert_same(actual, expected, label=""):
    assert list(actual.columns) == list(expected.columns), label
    for name in expected:
        wanted = pytest.approx(expected[name].tolist(), abs=1e-12, nan_ok=True)
        assert actual[name].tolist() == wanted, f"{label} {name}"


@pytest.mark.skipif(not CASES.exists(), reason="tide-eval's results are not part of the project")
@pytest.mark.filterwarnings("ignore:anytime pools ")
def test_the_results_are_those_that_tide_eval_gave():
    cases = json.loads(CASES.read_text())["cases"]
    assert {case["fn"] for case in cases} == set(NAMES[:11])
    for case in cases:
        metric, arguments = getattr(metrics, case["fn"]), map(decoded, case["args"])
        if error := case["expected"].get("raises"):
            with pytest.raises({"KeyError": KeyError, "ValueError": ValueError}[error]):
                metric(*arguments, **case["kwargs"])
            continue
        actual, expected = metric(*arguments, **case["kwargs"]), decoded(case["expected"]["value"])
        if isinstance(expected, float):
            assert actual == pytest.approx(expected, abs=1e-12), case["id"]
        else:
            assert_same(pd.DataFrame(actual), pd.DataFrame(expected), case["id"])


def test_pooling_is_never_silent():
    with pytest.warns(UserWarning, match=r"by=\['episode_id'\]") as caught:
        metrics.auc(metrics.anytime(TRACES))
    assert [str(warning.message).split()[0] for warning in caught] == ["anytime", "auc"]
    assert {warning.filename for warning in caught} == {__file__}
    with pytest.warns(UserWarning, match=r"by=\['task', 'episode_id'\]"):
        metrics.time_to(TRACES, 1, by=["task"])
    with pytest.warns(UserWarning, match="precedes '#t'"):
        metrics.improvements(TRACES.drop(columns="episode_id"))
    with pytest.warns(UserWarning, match=r"by=\['stream', 'agent'\]"):
        metrics.learning_curve(EPISODES, by=["stream"])
    with pytest.warns(UserWarning, match="'position' repeats"):
        metrics.forgetting(EPISODES.drop(columns="agent"))
    with pytest.warns(UserWarning, match="differ in agent, budget_sec"):
        metrics.confidence_interval(EPISODES)


def test_a_frame_keeps_its_own_labels_index_and_types():
    odd = 'it\'s "odd"; --'
    frame = pd.DataFrame(
        {odd: [[1], None, "a", [1], nan], "T": [2, 1, 1, 1, 1], "t": [1, 5, 3, 2, 4]},
        index=[7, 7, 8, 8, 9],
    )
    curve = metrics.anytime(frame, time="T", score="t", by=[odd])
    assert_frame_equal(curve, frame.iloc[[2, 3, 0, 1, 4]].assign(best_so_far=[3, 2, 2, 5, 5]))
    reached = metrics.time_to(frame, 2, time="T", score="t", by=[odd])
    assert reached.to_dict("list") == {odd: [[1], None, "a"], "time_to": [1, 1, 1]}
    scores = pd.Series([5, None, 1], index=[3, 3, 1], name="raw", dtype="Int64")
    scaled = pd.Series([150, None, 0], index=[3, 3, 1], name="raw", dtype="Float64")
    assert_series_equal(metrics.rescale_anchored(scores, baseline=2, top=4, super_anchor=6), scaled)


def test_unknown_is_not_zero():
    trace = pd.DataFrame({"t": [1, 2, 3, 5], "score": [nan, -2, inf, -1]})
    curve = metrics.anytime(trace)
    assert curve["best_so_far"].tolist() == pytest.approx([nan, -2, -2, -1], nan_ok=True)
    assert metrics.auc(curve, start=4, end=8) == (-2 * 1 + -1 * 3) / 4
    assert pd.isna(metrics.auc(curve[:1], start=0, end=8))


def test_a_revisit_is_within_one_stream():
    steps = pd.DataFrame(
        {"stream": list("ssuuv"), "position": [0, 1, 0, 2, 5], "reward": [1, 0.25, 0, 0.5, 0]}
    ).assign(task="A")
    assert metrics.forgetting(steps).to_dict("list") == {
        "stream": ["s", "u"],
        "task": ["A", "A"],
        "first": [0, 0],
        "last": [1, 2],
        "forgetting": [0.75, -0.5],
    }


def test_bad_input_names_its_cause():
    with pytest.raises(KeyError, match=r"no column 'cost'.*'used_n_total_tokens'"):
        metrics.efficiency(EPISODES, spend="cost")
    for problem, call in {
        "'task' must hold numbers": lambda: metrics.anytime(TRACES, score="task"),
        "after end": lambda: metrics.auc(TRACES, value="best", start=2, end=1),
        "window must be a whole": lambda: metrics.learning_curve(EPISODES, window=0),
        "k must be a whole": lambda: metrics.pass_at_k(EPISODES, 1.5),
        "threshold must be a number": lambda: metrics.time_to(TRACES, "1"),
        "per must be above 0": lambda: metrics.efficiency(EPISODES, per=0),
        "beyond top": lambda: metrics.rescale_anchored(TRACES.t, baseline=0, top=2, super_anchor=1),
        "expected a DataFrame": lambda: metrics.compare("a", "b"),
    }.items():
        with pytest.raises(InputError, match=problem):
            call()


@pytest.mark.filterwarnings("error:.* pools ")
def test_sql_with_its_defaults_agrees_with_the_frames():
    x, y = (EPISODES[EPISODES.agent == agent] for agent in "xy")
    each, agents = {"by": ["episode_id"]}, {"by": ["agent"]}
    curve = metrics.anytime(TRACES, **each)
    areas = metrics.auc(curve, start=0, end=5, **each)
    assert areas["auc"].tolist() == [(0.5 * 3 + 0.75) / 5, (0.25 * 2 + 1 * 2) / 5]
    expected = {
        "anytime('submissions')": curve,
        "auc('submissions', start := 0, stop := 5)": areas,
        "time_to('submissions', 0.8)": metrics.time_to(TRACES, 0.8, **each),
        "improvements('submissions')": metrics.improvements(TRACES, **each),
        "scaling('episodes')": metrics.scaling(EPISODES, budget="budget_sec", **agents),
        "efficiency('episodes', per := 10)": metrics.efficiency(EPISODES, per=10, **agents),
        "learning_curve('x', width := 2)": metrics.learning_curve(x, window=2),
        "transfer('episodes', 'x')": metrics.transfer(EPISODES, x, **agents),
        "forgetting('episodes')": metrics.forgetting(EPISODES, **agents),
        "pass_at_k('episodes', 2)": metrics.pass_at_k(EPISODES, 2, **agents),
        "confidence_interval('episodes')": metrics.confidence_interval(EPISODES, **agents),
        "mean_curve('submissions')": metrics.mean_curve(TRACES),
        "compare('x', 'y')": metrics.compare(x, y),
        "score_intervals('episodes')": metrics.score_intervals(EPISODES, **agents),
        "rank_ranges('episodes')": metrics.rank_ranges(EPISODES),
        "attempts_needed('episodes', 0.1, cost := NULL)": metrics.attempts_needed(
            EPISODES, 0.1, **agents
        ),
        "(SELECT worst_case_attempts(89, 0.05) AS most)": pd.DataFrame(
            {"most": [metrics.worst_case_attempts(89, 0.05)]}
        ),
        "(SELECT Rescale_Linear(reward, 1, 0.5) AS reward FROM x)": pd.DataFrame(
            {"reward": [0, 100, 100, nan]}
        ),
    }
    with duckdb.connect() as connection:
        connection.from_df(TRACES).create("submissions")
        connection.from_df(EPISODES).create("episodes")
        # A scan of a frame turns NaN into null, but a table can hold it.
        connection.execute("UPDATE submissions SET score = 'nan' WHERE score IS NULL")
        for call, frame in expected.items():
            query = f"""
                WITH x AS (FROM episodes WHERE agent = 'x'), y AS (FROM episodes WHERE agent = 'y')
                FROM {call}
            """
            define_macros(connection, query)
            assert_same(connection.sql(query).df()[frame.columns], frame, call)
        with pytest.raises(duckdb.Error, match="agnet"):
            connection.sql("FROM scaling('episodes', by := ['agnet'])")
        with pytest.raises(duckdb.CatalogException):  # no query has named it
            connection.sql("SELECT rescale_anchored(1, 0, 2)")
    assert sorted(NAMES) == metrics.__all__


def test_a_mean_curve_counts_every_attempt_at_every_time():
    rows = [("a", 2, 0.9), ("a", 3, 0.3), ("b", 4, 0.6), ("b", 1, nan), ("never", nan, nan)]
    trace = pd.DataFrame(rows, columns=["episode_id", "t", "score"])
    expected = {"t": [1, 2, 3, 4], "mean": [0, 0.3, 0.3, 0.5], "low": 0, "high": [0, 0.9, 0.9, 0.9]}
    expected |= {"attempts": 3, "scored": [0, 1, 1, 2], "times": 4}
    assert_same(metrics.mean_curve(trace), pd.DataFrame(expected))
    ends = metrics.mean_curve(trace, before=-3, points=2)
    assert_same(ends[["t", "mean"]], pd.DataFrame({"t": [1, 4], "mean": [-3, -0.5]}))
    with pytest.raises(InputError, match="points must be 2 or more"):
        metrics.mean_curve(trace, points=1)

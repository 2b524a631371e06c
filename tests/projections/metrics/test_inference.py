"""pass@k, intervals and comparisons, against published values and a naive reference."""

import random
from math import comb, nan, sqrt
from statistics import mean, stdev

import duckdb
import pandas as pd
import pytest

from scoreledger import metrics
from scoreledger.projections.metrics.macros import define_macros

# The 97.5% points of Student's t by degrees of freedom, as tables print them.
T = {
    1: 12.7062,
    2: 4.3027,
    3: 3.1824,
    4: 2.7764,
    5: 2.5706,
    6: 2.4469,
    7: 2.3646,
    8: 2.3060,
    9: 2.2622,
    10: 2.2281,
    11: 2.2010,
    12: 2.1788,
    20: 2.0860,
    30: 2.0423,
    120: 1.9799,
}


def frame(**attempts):
    rows = [(task, score) for task, scores in attempts.items() for score in scores]
    return pd.DataFrame(rows, columns=["task", "reward"])


def only(result):
    [row] = result.to_dict("records")
    return row


def sample(chance, tasks):
    scores = [0, 0.25, 0.5, 1, 1, nan]
    return {f"t{task}": chance.choices(scores, k=chance.randint(1, 5)) for task in tasks}


def scored(attempts):
    known = {task: [s for s in scores if not pd.isna(s)] for task, scores in attempts.items()}
    return {task: scores for task, scores in known.items() if scores}


def limits(units):
    margin = T[len(units) - 1] * stdev(units) / sqrt(len(units))
    return {"low": mean(units) - margin, "high": mean(units) + margin}


def test_the_t_quantile_is_the_published_one():
    with duckdb.connect() as connection:
        define_macros(connection, "compare")
        query = f"SELECT n, _metric_t_quantile(n) FROM unnest({list(T)}) AS degrees (n)"
        assert dict(connection.sql(query).fetchall()) == pytest.approx(T, abs=5.5e-5)


def test_the_statistics_agree_with_a_naive_reference():
    chance = random.Random(7)
    samples = [sample(chance, range(chance.randint(6, 13))) for _ in range(20)]
    episodes = pd.concat(frame(**attempts).assign(run=run) for run, attempts in enumerate(samples))
    passes = metrics.pass_at_k(episodes, 2, threshold=0.5, by=["run"]).to_dict("records")
    intervals = metrics.confidence_interval(episodes, by=["run"]).to_dict("records")
    for run, attempts in enumerate(samples):
        enough = [scores for scores in scored(attempts).values() if len(scores) >= 2]
        chances = [1 - comb(sum(s < 0.5 for s in ss), 2) / comb(len(ss), 2) for ss in enough]
        counts = {"tasks": len(enough), "tasks_left_out": len(attempts) - len(enough)}
        assert passes[run] == pytest.approx({"run": run, "pass_at_k": mean(chances), **counts})
        units = [mean(scores) for scores in scored(attempts).values()]
        labels = {"run": run, "units": len(units), "unit": "task", "method": "t"}
        cut = {end: min(max(value, 0), 1) for end, value in limits(units).items()}
        expected = {"mean": mean(units), **cut, **labels}
        assert intervals[run] == pytest.approx(expected, abs=1e-4)

    for _ in range(2):
        first, second = sample(chance, range(14)), sample(chance, range(2, 15))
        a, b = ({t: mean(ss) for t, ss in scored(side).items()} for side in (first, second))
        both = a.keys() & b.keys()
        gains = [b[task] - a[task] for task in both]
        wins, losses = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
        ways = [comb(wins + losses, heads) for heads in range(wins + losses + 1)]
        expected = {
            "tasks": len(both),
            "mean_a": mean(a[task] for task in both),
            "mean_b": mean(b[task] for task in both),
            "difference": mean(gains),
            **limits(gains),
            "wins": wins,
            "ties": gains.count(0),
            "losses": losses,
            "p_value": sum(count for count in ways if count <= ways[wins]) / sum(ways),
            "only_a": len(a) - len(both),
            "only_b": len(b) - len(both),
        }
        actual = only(metrics.compare(frame(**first), frame(**second)))
        assert actual == pytest.approx(expected, abs=1e-4)
        assert list(actual) == list(expected)


def test_the_units_and_the_method_follow_the_data():
    groups = {
        "tasks": frame(**{f"t{task}": [task < 8] * 3 for task in range(10)}),
        "attempts": frame(A=[0] * 10, B=[nan]),
        "alone": frame(A=[1]),
        "alike": frame(A=[0.1, 0.2], B=[0.15]),
        "unscored": frame(A=[nan]),
    }
    episodes = pd.concat(rows.assign(case=case) for case, rows in groups.items())
    result = metrics.confidence_interval(episodes, by=["case"]).set_index("case")
    assert list(result) == ["mean", "low", "high", "units", "unit", "method"]
    for case, expected in {
        "tasks": [0.8, 0.4902, 0.9433, 10, "task", "wilson"],
        "attempts": [0, 0, 0.2775, 10, "attempt", "wilson"],
        "alone": [1, nan, nan, 1, "attempt", nan],
        "alike": [0.15, nan, nan, 2, "task", nan],
        "unscored": [nan, nan, nan, 0, "task", nan],
    }.items():
        actual = [nan if pd.isna(value) else value for value in result.loc[case]]
        assert actual == pytest.approx(expected, abs=5e-5, nan_ok=True), case


def test_identical_differences_claim_no_certainty():
    row = only(metrics.compare(frame(A=[0.1], B=[0.2], C=[0.7]), frame(A=[0.2], B=[0.3], C=[0.8])))
    figures = [row[name] for name in ("difference", "low", "high", "p_value")]
    assert figures == pytest.approx([0.1, nan, nan, 0.25], nan_ok=True)
    assert only(metrics.compare(frame(A=[0.1, 0.2]), frame(A=[0.15])))["ties"] == 1


def test_thousands_of_units_overflow_nothing():
    rare = only(metrics.pass_at_k(frame(A=[1] * 3 + [0] * 4997), 2000))
    assert rare["pass_at_k"] == pytest.approx(1 - comb(4997, 2000) / comb(5000, 2000), rel=1e-12)
    a = pd.DataFrame({"task": range(1200), "reward": 0.5})
    row = only(metrics.compare(a, a.assign(reward=a.task < 640)))
    tail = sum(comb(1200, heads) for heads in range(561))
    assert row["p_value"] == pytest.approx(2 * tail / 2**1200, rel=1e-9)

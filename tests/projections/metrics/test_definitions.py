"""Each metric against a naive reading of its documented definition, on random frames.

test_inference.py does the same for `pass_at_k`, `confidence_interval` and `compare`.
"""

import random
from math import nan
from statistics import mean

import pandas as pd
import pytest

from scoreledger import metrics

pytestmark = pytest.mark.filterwarnings("ignore:.* pools ")

GROUPS = range(60)
BY = {"by": ["g"]}
SCORES = [None, -2.0, 0.0, 0.25, 0.25, 1.0, 3.0]


def random_rows(seed):
    """Small groups, shuffled together, with ties and gaps in every column."""
    chance = random.Random(seed)
    rows = [
        {
            "g": group,
            "task": chance.choice("AB"),
            "t": float(chance.randrange(8)),
            "position": position,
            "budget": chance.choice([None, 1.0, 2.0]),
            "spent": chance.choice([None, 0.0, 10.0, 30.0]),
            "score": chance.choice(SCORES),
        }
        for group in GROUPS
        for position in range(chance.randint(1, 7))
    ]
    chance.shuffle(rows)
    return rows


ROWS, ALONE = random_rows(1), random_rows(2)
FRAME = pd.DataFrame(ROWS)


def of_group(group, order="t", rows=ROWS):
    return sorted((row for row in rows if row["g"] == group), key=lambda row: row[order])


def known(rows, column="score"):
    return [row[column] for row in rows if row[column] is not None]


def mean_score(rows):
    return mean(known(rows) or [nan])


def assert_rows(frame, columns, expected):
    assert expected
    assert list(frame.columns[-len(columns) :]) == columns
    assert frame[columns].values.tolist() == [pytest.approx(row, nan_ok=True) for row in expected]


def test_anytime():
    expected = [
        [row["position"], row["budget"] or nan, max(known(rows[: at + 1]), default=nan)]
        for rows in map(of_group, GROUPS)
        for at, row in enumerate(rows)
    ]
    found = metrics.anytime(FRAME, **BY)[["position", "budget", "best_so_far"]]
    assert_rows(found, list(found.columns), expected)


@pytest.mark.parametrize(("start", "end"), [(None, None), (0, 10), (2, 5), (3, 3)])
def test_auc(start, end):
    def area(rows):
        if not (scored := [row for row in rows if row["score"] is not None]):
            return nan
        first = int(scored[0]["t"]) if start is None else start
        last = int(rows[-1]["t"]) if end is None else end
        # Times are whole seconds, so the curve is level within each.
        return mean(
            max((row["score"] for row in scored if row["t"] <= second), default=0)
            for second in range(first, last) or [last]
        )

    found = metrics.auc(metrics.anytime(FRAME, **BY), start=start, end=end, **BY)
    assert_rows(found, ["g", "auc"], [[group, area(of_group(group))] for group in GROUPS])


def test_time_to():
    def reached(group):
        rows = [row for row in of_group(group) if row["score"] is not None]
        return next((row["t"] for row in rows if row["score"] >= 0.25), nan)

    as_first_seen = dict.fromkeys(row["g"] for row in ROWS)
    expected = [[group, reached(group)] for group in as_first_seen]
    assert_rows(metrics.time_to(FRAME, 0.25, **BY), ["g", "time_to"], expected)


def test_improvements():
    expected = []
    for group in GROUPS:
        scores, evals = known(of_group(group)), len(of_group(group))
        better = sum(all(score > one for one in scores[:at]) for at, score in enumerate(scores))
        expected.append([group, evals, better, better / evals])
    columns = ["g", "evals", "improvements", "improvement_rate"]
    assert_rows(metrics.improvements(FRAME, **BY), columns, expected)


def test_scaling():
    expected = [
        [group, budget, mean_score(rows), len(known(rows))]
        for group in GROUPS
        for budget in (1, 2)
        if (rows := [row for row in of_group(group) if row["budget"] == budget])
    ]
    found = metrics.scaling(FRAME, score="score", **BY)
    assert_rows(found, ["g", "budget", "score", "count"], expected)


def test_efficiency():
    expected = []
    for group in GROUPS:
        if rows := [row for row in of_group(group) if row["spent"]]:
            score, spent = mean_score(rows), mean(known(rows, "spent"))
            expected.append([group, score, spent, score / (spent / 1000)])
    found = metrics.efficiency(FRAME, spend="spent", score="score", per=1000, **BY)
    assert_rows(found, ["g", "score", "spent", "reward_per_unit"], expected)


def test_learning_curve():
    expected = [
        [mean_score(rows[: at + 1]), mean_score(rows[: at + 1][-3:])]
        for rows in (of_group(group, "position") for group in GROUPS)
        for at in range(len(rows))
    ]
    found = metrics.learning_curve(FRAME, score="score", window=3, **BY)
    assert_rows(found, ["cum_mean", "rolling_mean"], expected)
    assert "rolling_mean" not in metrics.learning_curve(FRAME, score="score", **BY)


def visits(group, task, rows=ROWS):
    return [row for row in of_group(group, "position", rows) if row["task"] == task]


def test_transfer():
    expected = []
    for group, task in sorted({(row["g"], row["task"]) for row in ROWS}):
        streamed, alone = (mean_score(visits(group, task, rows)) for rows in (ROWS, ALONE))
        expected.append([group, task, streamed, alone, streamed - alone])
    found = metrics.transfer(FRAME, pd.DataFrame(ALONE), score="score", **BY)
    assert_rows(found, ["g", "task", "stream", "isolated", "transfer"], expected)


def test_forgetting():
    expected = []
    for group, task in sorted({(row["g"], row["task"]) for row in ROWS}):
        *earlier, last = visits(group, task)
        if earlier:
            lost = max(known(earlier), default=nan) - mean_score([last])
            expected.append([group, task, earlier[0]["position"], last["position"], lost])
    found = metrics.forgetting(FRAME, score="score", **BY)
    assert_rows(found, ["g", "task", "first", "last", "forgetting"], expected)


@pytest.mark.parametrize(
    ("metric", "anchors", "expected"),
    [
        ("rescale_linear", {"lo": 2, "hi": 6}, [0, 0, 25, 100, 100, 100]),
        ("rescale_linear", {"lo": 6, "hi": 2}, [100, 100, 75, 0, 0, 0]),
        ("rescale_anchored", {"baseline": 2, "top": 6}, [0, 0, 25, 100, 100, 100]),
        (
            "rescale_anchored",
            {"baseline": 2, "top": 6, "super_anchor": 8},
            [0, 0, 25, 100, 150, 300],
        ),
        (
            "rescale_anchored",
            {"baseline": 7, "top": 3, "super_anchor": 1},
            [250, 150, 100, 25, 0, 0],
        ),
    ],
)
def test_rescaling(metric, anchors, expected):
    found = getattr(metrics, metric)(pd.Series([0, 2, 3, 6, 7, 10, nan]), **anchors)
    assert found.tolist() == pytest.approx([*expected, nan], nan_ok=True)


def test_without_groups_there_is_one_answer_even_for_no_rows():
    trace = pd.DataFrame({"t": [4.0, 1.0, 2.0], "score": [0.5, 0.25, 1.0]})
    assert metrics.auc(metrics.anytime(trace)) == (0.25 * 1 + 1 * 2) / 3
    assert metrics.time_to(trace, 0.5).values.tolist() == [[2]]
    assert metrics.improvements(trace).values.tolist() == [[3, 2, 2 / 3]]
    empty = FRAME[:0].rename(columns={"spent": "used_n_total_tokens"}).assign(reward=0.0)
    assert metrics.auc(metrics.anytime(empty)) == 0
    assert metrics.time_to(empty, 1)["time_to"].isna().tolist() == [True]
    assert metrics.improvements(empty).values.tolist() == [[0, 0, 0]]
    for metric in (metrics.scaling, metrics.efficiency, metrics.learning_curve, metrics.forgetting):
        assert metric(empty).empty
    assert metrics.transfer(empty, empty).empty

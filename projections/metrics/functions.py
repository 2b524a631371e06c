"""The metrics as functions of DataFrames. Each runs the SQL macro of its name.

Calls written for tide-eval 0.1.0 work after a change of import. These things differ:

- `auc`, `transfer` and `forgetting` also take `by`.
- A null in a `by` column is a group. tide-eval drops those rows.
- An infinite score is unknown. tide-eval counts it.
- A submission with no score keeps the best so far, and is no improvement. In tide-eval it makes
  `best_so_far` and `auc` NaN, and can count as one.
- `auc` cuts the curve to its window. In tide-eval, submissions outside it distort the result.
- `forgetting` keeps streams apart, averages repeated positions, and skips null ones. tide-eval
  takes every row as a visit.
- `rescale_anchored` is right with a `super_anchor` when lower is better.
- A `super_anchor` that is not beyond `top`, or a `start` after `end`, raises `InputError`.
"""

from collections.abc import Sequence
from typing import overload

import numpy as np
import pandas as pd

from scoreledger.errors import InputError
from scoreledger.projections.metrics.engine import (
    Axis,
    By,
    Floats,
    Groups,
    Table,
    codes,
    column,
    concat_labels,
    count,
    finite,
    finite_or_null,
    names,
    number,
    numbers,
    run,
)
from scoreledger.projections.metrics.pooling_warnings import (
    warn_of_pooled_conditions,
    warn_of_pooled_episodes,
    warn_of_pooled_streams,
    warn_of_unlike_entries,
)

_COST = "used_cost_usd"


def anytime(
    df: pd.DataFrame, *, time: str = "t", score: str = "score", by: By = None
) -> pd.DataFrame:
    """Returns the rows in order of group and time, each with its group's `best_so_far`.

    Rows at the same time keep their order.
    """
    times, scores, groups = Axis(column(df, time)), column(df, score), Groups(df, by)
    rows = np.arange(len(df))
    result = run(
        f"SELECT row, best_so_far FROM anytime('trace', by := {groups.keys})",
        trace={"group": groups.ranks, "t": times.ranks, "score": numbers(scores), "row": rows},
    )
    warn_of_pooled_episodes("anytime", df, groups)
    best = result["best_so_far"]
    if pd.api.types.is_numeric_dtype(scores):
        best = best.astype(scores.dtype)
    return df.take(result["row"].to_numpy()).assign(best_so_far=best.array)


def mean_curve(
    df: pd.DataFrame,
    *,
    time: str = "t",
    score: str = "score",
    attempt: str = "episode_id",
    before: float = 0.0,
    points: int | None = None,
    by: By = None,
) -> pd.DataFrame:
    """Returns the `mean`, `low` and `high` of the `attempts`' best scores, at each time `t`.

    `scored` counts those that have a score by then, and the others count as `before`. So give an
    attempt that never submitted a row with no score. `points` thins the `times` evenly, and keeps
    the first and last.
    """
    times, scores, groups = Axis(column(df, time)), numbers(column(df, score)), Groups(df, by)
    attempts, most = (
        codes(column(df, attempt)),
        "NULL" if points is None else count("points", points),
    )
    result = run(
        f"FROM mean_curve('trace', before := {finite('before', before)}, points := {most}, "
        f"by := {groups.keys})",
        trace={"group": groups.ranks, "t": times.ranks, "score": scores, "episode_id": attempts},
    )
    warn_of_pooled_conditions("mean_curve", df, groups)
    figures = (result[name] for name in result.columns.drop([*groups.keys, "t"]))
    return groups.labelled(result, [times.values_at(result["t"]).rename("t"), *figures])


@overload
def auc(
    curve: pd.DataFrame,
    *,
    time: str = ...,
    value: str = ...,
    start: float | None = ...,
    end: float | None = ...,
    by: None = ...,
) -> float: ...
@overload
def auc(
    curve: pd.DataFrame,
    *,
    time: str = ...,
    value: str = ...,
    start: float | None = ...,
    end: float | None = ...,
    by: Sequence[str],
) -> pd.DataFrame: ...
def auc(
    curve: pd.DataFrame,
    *,
    time: str = "t",
    value: str = "best_so_far",
    start: float | None = None,
    end: float | None = None,
    by: By = None,
) -> float | pd.DataFrame:
    """Returns the mean height of an `anytime` curve, or with `by` a frame with a column `auc`.

    Each value holds until the next, and the curve is 0 before the first. The default window runs
    from the first score to the last submission. To compare episodes, give them all the same `start`
    and `end`. An empty frame gives 0.
    """
    times, heights = numbers(column(curve, time)), numbers(column(curve, value))
    groups = Groups(curve, by)
    window = f"start := {finite_or_null('start', start)}, stop := {finite_or_null('end', end)}"
    if start is not None and end is not None and start > end:
        raise InputError(f"start ({start}) is after end ({end}): swap them")
    result = run(
        f"FROM auc('curve', {window}, by := {groups.keys})",
        curve={"group": groups.ranks, "t": times, "best_so_far": heights},
    )
    warn_of_pooled_episodes("auc", curve, groups)
    return float(result["auc"][0]) if by is None else groups.labelled(result, [result["auc"]])


def time_to(
    df: pd.DataFrame, threshold: float, *, time: str = "t", score: str = "score", by: By = None
) -> pd.DataFrame:
    """Returns `time_to`: when the score first reached `threshold`, or null if it never did."""
    times, scores, groups = Axis(column(df, time)), numbers(column(df, score)), Groups(df, by)
    result = run(
        f"FROM time_to('trace', {number('threshold', threshold)}, by := {groups.keys})",
        trace={"group": groups.ranks, "t": times.ranks, "score": scores},
    )
    warn_of_pooled_episodes("time_to", df, groups)
    return groups.labelled(result, [times.values_at(result["time_to"]).rename("time_to")])


def improvements(
    df: pd.DataFrame, *, time: str = "t", score: str = "score", by: By = None
) -> pd.DataFrame:
    """Returns `evals`, the number of submissions, and how many beat all earlier ones.

    Those are the `improvements`, and `improvement_rate` is their share.
    """
    times, scores, groups = Axis(column(df, time)), numbers(column(df, score)), Groups(df, by)
    result = run(
        f"FROM improvements('trace', by := {groups.keys})",
        trace={"group": groups.ranks, "t": times.ranks, "score": scores},
    )
    warn_of_pooled_episodes("improvements", df, groups)
    figures = ("evals", "improvements", "improvement_rate")
    return groups.labelled(result, (result[name] for name in figures))


def scaling(
    df: pd.DataFrame, *, budget: str = "budget", score: str = "reward", by: By = None
) -> pd.DataFrame:
    """Returns the mean score at each known budget, and the `count` of scores behind it."""
    budgets, scores, groups = Axis(column(df, budget)), numbers(column(df, score)), Groups(df, by)
    result = run(
        f"FROM scaling('episodes', budget := 'limit', by := {groups.keys})",
        episodes={"group": groups.ranks, "limit": budgets.ranks, "reward": scores},
    )
    warn_of_pooled_conditions("scaling", df, groups, within=[budget])
    figures = [budgets.values_at(result["limit"]), result["reward"].rename(score), result["count"]]
    return groups.labelled(result, figures)


def efficiency(
    df: pd.DataFrame,
    *,
    spend: str = "used_n_total_tokens",
    score: str = "reward",
    by: By = None,
    per: float = 1.0,
) -> pd.DataFrame:
    """Returns the mean score, the mean spending, and `reward_per_unit`.

    That is the mean score ÷ (mean spending ÷ `per`). Only episodes that spent more than 0 count,
    whether or not they have a score.
    """
    spent, scores, groups = numbers(column(df, spend)), numbers(column(df, score)), Groups(df, by)
    unit = finite("per", per)
    if per <= 0:
        raise InputError(f"per must be above 0, such as 1000, not {per!r}")
    result = run(
        f"FROM efficiency('episodes', spend := 'spent', per := {unit}, by := {groups.keys})",
        episodes={"group": groups.ranks, "spent": spent, "reward": scores},
    )
    warn_of_pooled_conditions("efficiency", df, groups)
    means = [result["reward"].rename(score), result["spent"].rename(spend)]
    return groups.labelled(result, [*means, result["reward_per_unit"]])


def learning_curve(
    df: pd.DataFrame,
    *,
    position: str = "position",
    score: str = "reward",
    by: By = None,
    window: int | None = None,
) -> pd.DataFrame:
    """Returns the rows in order of group and position, each with `cum_mean`, the mean so far.

    With a `window`, `rolling_mean` is the mean of that many last rows.
    """
    steps, scores, groups = Axis(column(df, position)), numbers(column(df, score)), Groups(df, by)
    width = "NULL" if window is None else count("window", window)
    means = ["cum_mean"] if window is None else ["cum_mean", "rolling_mean"]
    rows = np.arange(len(df))
    result = run(
        f"SELECT row, {', '.join(means)} "
        f"FROM learning_curve('steps', width := {width}, by := {groups.keys})",
        steps={"group": groups.ranks, "position": steps.ranks, "reward": scores, "row": rows},
    )
    warn_of_pooled_streams("learning_curve", df, groups, position)
    return df.take(result["row"].to_numpy()).assign(**{name: result[name].array for name in means})


def transfer(
    stream_df: pd.DataFrame,
    baseline_df: pd.DataFrame,
    *,
    score: str = "reward",
    on: str = "task",
    by: By = None,
) -> pd.DataFrame:
    """Returns each task's mean in the `stream`, and its mean when run alone, as `isolated`.

    `transfer` is the first minus the second. Both frames need the columns `by` and `on`.
    """
    *outer, task = [*names(by), *names(on)]  # tide-eval also takes a list for `on`
    labels = concat_labels(stream_df, baseline_df, [*outer, task])
    tasks, groups, split = Axis(labels[task]), Groups(labels, outer), len(stream_df)

    def table(frame: pd.DataFrame, rows: slice) -> Table:
        rewards = numbers(column(frame, score))
        return {"group": groups.ranks[rows], "task": tasks.ranks[rows], "reward": rewards}

    streamed, alone = table(stream_df, slice(split)), table(baseline_df, slice(split, None))
    result = run(
        f"FROM transfer('streamed', 'alone', by := {groups.keys})", streamed=streamed, alone=alone
    )
    for frame in (stream_df, baseline_df):
        warn_of_pooled_conditions("transfer", frame, Groups(frame, outer), within=[task])
    figures = (result[name] for name in ("stream", "isolated", "transfer"))
    return groups.labelled(result, [tasks.values_at(result["task"]), *figures])


def forgetting(
    df: pd.DataFrame,
    *,
    position: str = "position",
    score: str = "reward",
    task: str = "task",
    by: By = None,
) -> pd.DataFrame:
    """Returns `forgetting`: a repeated task's best earlier score in a stream, minus its last.

    `first` and `last` are positions. If the frame has several streams, each is taken alone, and
    each row names its `stream`.
    """
    steps, tasks = Axis(column(df, position)), Axis(column(df, task))
    scores, apart = numbers(column(df, score)), names(by)
    if "stream" in df and task != "stream":
        streams = codes(column(df, "stream"))[~np.isnan(steps.ranks)]
        apart += ["stream"] if len(set(streams)) > 1 else []
    groups = Groups(df, apart)
    result = run(
        f"FROM forgetting('steps', by := {groups.keys})",
        steps={
            "group": groups.ranks,
            "task": tasks.ranks,
            "position": steps.ranks,
            "reward": scores,
        },
    )
    warn_of_pooled_streams("forgetting", df, groups, position)
    visits = (steps.values_at(result[name]).rename(name) for name in ("first", "last"))
    lost = result["forgetting"]
    if df[score].dtype.kind == "i" and (lost % 1 == 0).all():
        lost = lost.astype(df[score].dtype)
    revisits = groups.labelled(result, [tasks.values_at(result["task"]), *visits, lost])
    # With no rows to tell apart, the columns are just those that were asked for.
    return revisits if len(revisits) else revisits.drop(columns=groups.names[len(names(by)) :])


def pass_at_k(
    df: pd.DataFrame,
    k: int = 1,
    *,
    task: str = "task",
    score: str = "reward",
    threshold: float = 1.0,
    by: By = None,
) -> pd.DataFrame:
    """Returns `pass_at_k`, the chance that one of `k` attempts scores `threshold` or more.

    A task with n scored attempts and f failures gives the unbiased estimate 1 - C(f, k) / C(n, k),
    and the result is the mean over `tasks`. `tasks_left_out` had fewer than `k` scored attempts.
    """
    arguments = f"k := {count('k', k)}, threshold := {number('threshold', threshold)}"
    return _over_tasks("pass_at_k", df, task, score, by, arguments)


def confidence_interval(
    df: pd.DataFrame, *, task: str = "task", score: str = "reward", by: By = None
) -> pd.DataFrame:
    """Returns the `mean`, with a 95% interval from `low` to `high`, over a number of `units`.

    The `unit` is "task". If only one task has scores, it is "attempt", and the interval is about
    that task alone. The `method` is "wilson" if every unit is 0 or 1, and otherwise "t", for
    Student's. The interval is null for one unit, and under Student's for identical units.

    It treats the tasks as a random sample with scores on one scale, so rescale them first if
    needed. With few or skewed units, Student's interval may cover less than 95%, and reach past the
    possible scores. If all of a group's scores lie from 0 to 1, it is cut to that range, which
    makes it too narrow if the true scale is wider.
    """
    return _over_tasks("confidence_interval", df, task, score, by)


def compare(
    a: pd.DataFrame, b: pd.DataFrame, *, task: str = "task", score: str = "reward"
) -> pd.DataFrame:
    """Returns one row that compares `b` with `a`, over the `tasks` that both have scored.

    Tasks pair by the exact value of the column `task`. `only_a` and `only_b` count those with no
    pair. `difference` is `mean_b` minus `mean_a`. `low` and `high` are Student's 95% interval,
    which is null if all differences are equal.

    `wins`, `ties` and `losses` are those of `b`, and means that differ only by rounding tie.
    `p_value` is the exact two-sided sign test, without the ties. It ignores the size of a
    difference, so it can disagree with the interval, and it needs six untied tasks to get below
    0.05. Nothing corrects for making many comparisons. The command `compare` has stricter rules.
    """
    tasks = Axis(concat_labels(a, b, [task])[task]).ranks
    result = run(
        "FROM compare('side_1', 'side_2')",
        side_1={"task": tasks[: len(a)], "reward": numbers(column(a, score))},
        side_2={"task": tasks[len(a) :], "reward": numbers(column(b, score))},
    )
    for frame in (a, b):
        warn_of_pooled_conditions("compare", frame, None, task=task)
    return result


def score_intervals(
    df: pd.DataFrame, *, task: str = "task", score: str = "reward", by: By = None
) -> pd.DataFrame:
    """Returns the `mean` of the tasks' means, the counts `tasks` and `attempts`, and two intervals.

    `rerun_low` to `rerun_high` is the 95% interval for these tasks, run again. The method is
    Terminal-Bench's: ±1.96 √(Σ s²/k) / n, over n tasks, each with k attempts of variance s². A task
    with one attempt, or whose attempts agree, adds nothing, so the interval is too narrow if there
    are many. It is null if no task has two attempts.

    `similar_low` to `similar_high` is for other tasks like these. It is that of
    `confidence_interval`, and is null for one task. If all scores lie from 0 to 1, both intervals
    are cut to that range.
    """
    return _over_tasks("score_intervals", df, task, score, by)


def rank_ranges(
    df: pd.DataFrame,
    *,
    entry: str | Sequence[str] = "agent",
    task: str = "task",
    score: str = "reward",
) -> pd.DataFrame:
    """Returns each entry's `mean`, `tasks` and `rank`, with a 95% range of ranks.

    `entry` is a column or a list of them. Equal means share the better rank. `best_rank` is 1 plus
    the number of entries that are significantly better. `worst_rank` is the number of ranked
    entries, minus those that are significantly worse.

    Each entry is compared with the N - 1 others by a t-test, paired by task, with Holm's correction
    for the 2(N - 1) one-sided tests. If a pair differs by the same amount on every task, the sign
    test is used. The 95% is for each entry alone, so on a large leaderboard a few ranges may miss.

    An entry is ranked only if it has a score for every task that any entry has. The others come
    last, with null ranks. To rank them all, keep only the tasks that they share. Python warns of
    this, and of a task with several digests.
    """
    tasks, scores, entries = Axis(column(df, task)), numbers(column(df, score)), Groups(df, entry)
    if not entries.names:
        raise InputError("entry must name the column that tells entries apart, such as 'agent'")
    result = run(
        "FROM rank_ranges('episodes', entry := 'group')",
        episodes={"group": entries.ranks, "task": tasks.ranks, "reward": scores},
    )
    warn_of_pooled_conditions("rank_ranges", df, entries, task=task, argument="entry")
    warn_of_unlike_entries(df, task, unranked=int(result["rank"].isna().sum()))
    return entries.labelled(result, (result[name] for name in result.columns.drop("group")))


def attempts_needed(
    df: pd.DataFrame,
    difference: float,
    *,
    task: str = "task",
    score: str = "reward",
    cost: str | None = _COST,
    power: float = 0.8,
    tasks: int | None = None,
    by: By = None,
) -> pd.DataFrame:
    """Returns the `attempts` at each task that two arms need to show a true `difference`.

    `df` is a pilot of one arm. For n tasks, the answer is 2v(1.96 + z)² / (n · difference²),
    rounded up, where z is the normal quantile of `power`. `basis` says where the variance v came
    from:

    - "attempts": the mean variance within a task. At least half of the tasks need two attempts, and
      some must disagree.
    - "tasks": otherwise, the variance of all scores. This asks for too many attempts.
    - "worst_case": 0.25, if every score is 0 or every score is 1. No pass/fail pilot gets more.
    - Null, like the answer: there are no scores, or they all have one other value.

    `tasks` replaces the pilot's number of tasks. `episodes` and `cost_usd` are for one arm. The
    cost is the mean of the tasks' mean costs, times `episodes`. It comes from the `priced`
    episodes, and is null if there are none.

    The answer is for these tasks: the difference is significant at 5% if it exceeds √(a² + b²),
    where a and b are the arms' `rerun` half-widths. That needs two attempts or more. `compare` and
    `rank_ranges` ask about similar tasks, which takes at least as many. If one arm gains on some
    tasks and loses on others, they may need more tasks instead.
    """
    arguments = (
        finite("difference", difference),
        f"power := {finite('power', power)}",
        f"tasks := {'NULL' if tasks is None else count('tasks', tasks)}",
    )
    rows = len(column(df, task))
    if cost is None or (cost == _COST and cost not in df):
        costs = np.full(rows, np.nan)
    else:
        costs = numbers(column(df, cost))
    return _over_tasks("attempts_needed", df, task, score, by, *arguments, used_cost_usd=costs)


def worst_case_attempts(tasks: int, difference: float, *, power: float = 0.8) -> int:
    """Returns the most attempts that this many pass/fail tasks can need. It needs no pilot."""
    arguments = count("tasks", tasks), finite("difference", difference), finite("power", power)
    return int(run(f"SELECT worst_case_attempts({', '.join(arguments)}) AS most")["most"][0])


def _over_tasks(
    metric: str, df: pd.DataFrame, task: str, score: str, by: By, *arguments: str, **more: Floats
) -> pd.DataFrame:
    tasks, scores, groups = Axis(column(df, task)), numbers(column(df, score)), Groups(df, by)
    result = run(
        f"FROM {metric}('episodes', {', '.join([*arguments, f'by := {groups.keys}'])})",
        episodes={"group": groups.ranks, "task": tasks.ranks, "reward": scores, **more},
    )
    warn_of_pooled_conditions(metric, df, groups, task=task)
    return groups.labelled(result, (result[name] for name in result.columns.drop(groups.keys)))


def rescale_linear(s: pd.Series, *, lo: float, hi: float) -> pd.Series:
    """Maps `lo` to 0 and `hi` to 100, and clips the scores to that range."""
    call = f"rescale_linear(score, {finite('lo', lo)}, {finite('hi', hi)})"
    if lo == hi:
        raise InputError(f"lo and hi are both {lo}: give the scores that should be 0 and 100")
    return _mapped(s, call)


def rescale_anchored(
    s: pd.Series, *, baseline: float, top: float, super_anchor: float | None = None
) -> pd.Series:
    """Maps `baseline` to 0 and `top` to 100. Past `top`, a line leads to 200 at `super_anchor`.

    With no `super_anchor`, 100 is the most. A `top` below `baseline` means that lower is better.
    """
    anchors = f"{finite('baseline', baseline)}, {finite('top', top)}"
    call = f"rescale_anchored(score, {anchors}, {finite_or_null('super_anchor', super_anchor)})"
    if baseline == top:
        raise InputError(
            f"baseline and top are both {top}: give the scores that should be 0 and 100"
        )
    if super_anchor is not None and not (
        baseline < top < super_anchor or baseline > top > super_anchor
    ):
        raise InputError(
            f"super_anchor ({super_anchor}) must lie beyond top ({top}), "
            f"as seen from baseline ({baseline}): move it or leave it out"
        )
    return _mapped(s, call)


def _mapped(scores: pd.Series, call: str) -> pd.Series:
    if not isinstance(scores, pd.Series):
        raise InputError(f"expected a Series, such as df['reward'], not {type(scores).__name__}")
    result = run(f"SELECT {call} AS scaled FROM scores", scores={"score": numbers(scores)})
    # The type that pandas' own arithmetic gives: a nullable column stays nullable.
    dtype = (scores.iloc[:0] * 1.0).dtype if pd.api.types.is_numeric_dtype(scores) else float
    return pd.Series(result["scaled"].array, index=scores.index, name=scores.name, dtype=dtype)

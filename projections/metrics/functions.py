"""The metrics as functions of DataFrames. Each runs the SQL macro of its name."""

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
    """The rows in order of group and time, each with its group's `best_so_far`."""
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
    """At each time `t`, the `mean`, `low` and `high` of the best scores of a group's `attempts`.

    Only `scored` of them have a score by then, and the others stand at `before`. An attempt that
    never submitted needs a row with no score. `points` keeps at most so many of the `times`.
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
    """The mean height of an `anytime` curve. With `by`, a frame with each group's `auc`.

    The window runs from the first score to the last submission. To compare episodes, give them
    all the same `start` and `end`. The curve is at 0 until its first score.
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
    """Each group's `time_to` a score of `threshold` or more, which is NaN if there was none."""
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
    """Each group's `evals`, the `improvements` among them, and the `improvement_rate`."""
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
    """For each group and budget, the mean score and the `count` of scores behind it."""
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
    """Each group's mean score, mean spending, and `reward_per_unit`, a unit being `per` spent.

    Only episodes that are known to have spent something count.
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
    """The rows in order of group and position, each with its group's `cum_mean` so far.

    With a `window`, `rolling_mean` is the mean over that many last rows.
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
    """For each of a stream's tasks: its mean in the `stream`, its mean `isolated`, and the gain.

    The gain is `transfer`. The frames are matched by the columns `by` as well as by `on`.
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
    """For each task that a stream came back to: its best earlier score, less its last.

    That is `forgetting`; `first` and `last` are positions. Where the frame holds several
    streams, each is taken alone and each row names its `stream`.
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
    """The chance that one of `k` attempts scores `threshold` or more, averaged over `tasks`.

    That is `pass_at_k`. `tasks_left_out` had fewer than `k` scored attempts.
    """
    arguments = f"k := {count('k', k)}, threshold := {number('threshold', threshold)}"
    return _over_tasks("pass_at_k", df, task, score, by, arguments)


def confidence_interval(
    df: pd.DataFrame, *, task: str = "task", score: str = "reward", by: By = None
) -> pd.DataFrame:
    """Each group's `mean`, with a 95% interval from `low` to `high`, over so many `units`.

    The `unit` is a task, or an attempt if only one task has scores. The `method` is "wilson"
    where every unit is 0 or 1, and otherwise "t". Where the units tell nothing of the spread,
    the interval and the method are null.
    """
    return _over_tasks("confidence_interval", df, task, score, by)


def compare(
    a: pd.DataFrame, b: pd.DataFrame, *, task: str = "task", score: str = "reward"
) -> pd.DataFrame:
    """One row: `b` against `a`, over the `tasks` that both have scored.

    `difference` is `mean_b` less `mean_a`, with a 95% interval from `low` to `high`. `p_value`
    is the sign test of b's `wins` and `losses`, without the `ties`. `only_a` and `only_b` count
    the tasks that were scored on one side alone.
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
    """Each group's `mean` over so many `tasks` and `attempts`, with two 95% intervals.

    `rerun_low` to `rerun_high` is for these tasks, run again. It is null if no task has two
    scores. `similar_low` to `similar_high` is for tasks like these. It is null for one task.
    """
    return _over_tasks("score_intervals", df, task, score, by)


def rank_ranges(
    df: pd.DataFrame,
    *,
    entry: str | Sequence[str] = "agent",
    task: str = "task",
    score: str = "reward",
) -> pd.DataFrame:
    """Each entry's `mean` and `rank`, with a 95% range from `best_rank` to `worst_rank`.

    The range is for that entry alone, on tasks like these. The best entry comes first. One that
    has scored fewer `tasks` than the frame has scores for gets no rank, and affects no other's.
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
    """The `attempts` at each task for two arms to show a true `difference` on these tasks, at 5%.

    `df` is a pilot of one arm, or an earlier run. `episodes` and `cost_usd` are for one arm, on as
    many `tasks` as the pilot scored unless you give another number. The cost rests on the pilot's
    `priced` episodes, and is null if there are none. `basis` says where the scores' variance came
    from: "attempts", or else the more cautious "tasks" or "worst_case".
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
    """What `attempts_needed` gives at most for so many pass/fail tasks. It needs no pilot."""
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
    """`lo` becomes 0 and `hi` 100, and nothing goes beyond them."""
    call = f"rescale_linear(score, {finite('lo', lo)}, {finite('hi', hi)})"
    if lo == hi:
        raise InputError(f"lo and hi are both {lo}: give the scores that should be 0 and 100")
    return _mapped(s, call)


def rescale_anchored(
    s: pd.Series, *, baseline: float, top: float, super_anchor: float | None = None
) -> pd.Series:
    """`baseline` becomes 0 and `top` 100. Past `top`, a line runs through 200 at `super_anchor`.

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

"""Learning across the steps of a stream, from a frame of episodes."""

import numpy as np
import pandas as pd

from scoreledger.projections.metrics.columns import (
    Axis,
    By,
    Groups,
    codes,
    column,
    names,
    numbers,
    stacked,
)
from scoreledger.projections.metrics.engine import Table, count, run
from scoreledger.projections.metrics.pooling import (
    warn_of_pooled_conditions,
    warn_of_pooled_streams,
)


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
    labels = stacked(stream_df, baseline_df, [*outer, task])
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

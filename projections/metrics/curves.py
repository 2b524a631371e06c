"""Progress within an episode, from a frame of submissions."""

from collections.abc import Sequence
from typing import overload

import numpy as np
import pandas as pd

from scoreledger.ledger.errors import InputError
from scoreledger.projections.metrics.columns import Axis, By, Groups, column, numbers
from scoreledger.projections.metrics.engine import finite_or_null, number, run
from scoreledger.projections.metrics.pooling import warn_of_pooled_episodes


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

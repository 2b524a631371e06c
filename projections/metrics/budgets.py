"""Scores against what was allowed and what was spent, from a frame of episodes."""

import pandas as pd

from scoreledger.ledger.errors import InputError
from scoreledger.projections.metrics.columns import Axis, By, Groups, column, numbers
from scoreledger.projections.metrics.engine import finite, run
from scoreledger.projections.metrics.pooling import warn_of_pooled_conditions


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

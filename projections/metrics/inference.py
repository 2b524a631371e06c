"""What a sample of episodes says about an agent. Tasks and attempts are the units."""

import pandas as pd

from scoreledger.projections.metrics.columns import Axis, By, Groups, column, numbers, stacked
from scoreledger.projections.metrics.engine import count, number, run
from scoreledger.projections.metrics.pooling import warn_of_pooled_conditions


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
    tasks = Axis(stacked(a, b, [task])[task]).ranks
    result = run(
        "FROM compare('side_1', 'side_2')",
        side_1={"task": tasks[: len(a)], "reward": numbers(column(a, score))},
        side_2={"task": tasks[len(a) :], "reward": numbers(column(b, score))},
    )
    for frame in (a, b):
        warn_of_pooled_conditions("compare", frame, None, task=task)
    return result


def _over_tasks(
    metric: str, df: pd.DataFrame, task: str, score: str, by: By, *arguments: str
) -> pd.DataFrame:
    tasks, scores, groups = Axis(column(df, task)), numbers(column(df, score)), Groups(df, by)
    result = run(
        f"FROM {metric}('episodes', {', '.join([*arguments, f'by := {groups.keys}'])})",
        episodes={"group": groups.ranks, "task": tasks.ranks, "reward": scores},
    )
    warn_of_pooled_conditions(metric, df, groups, task=task)
    return groups.labelled(result, (result[name] for name in result.columns.drop(groups.keys)))

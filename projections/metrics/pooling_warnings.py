"""Warns where a metric would treat unlike rows as one series or one sample.

In Python, a `UserWarning` names the `by` to pass if one group mixes unlike rows:

- `anytime`, `auc`, `time_to` and `improvements` warn of several episodes, even attempts at one
  task.
- `learning_curve` and `forgetting` warn of several streams, or several runs of one.
- Other means warn of several agents, models, kinds of evidence or isolations, and of one task with
  several digests or budgets.
"""

import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from scoreledger.projections.metrics.engine import Groups, Integers, codes, column

_CONDITIONS = ("agent", "model", "agent_digest", "evidence", "isolation")
# These may differ from one task to the next, but not between attempts at one.
_TASK_CONDITIONS = (
    "task_digest",
    "budget",
    "budget_sec",
    "budget_max_submissions",
    "budget_max_tokens",
    "budget_max_cost_usd",
)


def warn_of_pooled_episodes(metric: str, frame: pd.DataFrame, groups: Groups) -> None:
    """For curves, whose time starts again in each episode."""
    if "episode_id" in frame:
        if _varying(frame, groups.ranks, ["episode_id"]):
            _warn(f"{metric} pools several episodes: {_by(groups, ['episode_id'])}")
    elif "key" in frame and _varies(_episode_keys(frame), groups.ranks):
        _warn(
            f"{metric} pools several episodes: put what precedes '#t' in `key` "
            f"in a column 'episode_id', and {_by(groups, ['episode_id'])}"
        )
    elif varying := _varying(frame, groups.ranks, ["task", "attempt", *_CONDITIONS]):
        _warn(f"{metric} pools several episodes: {_by(groups, varying)}")


def warn_of_pooled_streams(metric: str, frame: pd.DataFrame, groups: Groups, position: str) -> None:
    is_step = column(frame, position).notna().to_numpy()
    steps, ranks = frame[is_step], groups.ranks[is_step]
    if varying := _varying(steps, ranks, ["stream", "attempt", *_CONDITIONS]):
        _warn(f"{metric} pools several streams, or runs of one: {_by(groups, varying)}")
    elif pd.DataFrame({"group": ranks, "at": codes(column(steps, position))}).duplicated().any():
        _warn(
            f"{metric} pools runs of a stream, since a {position!r} repeats: "
            "add the column that tells them apart to `by`"
        )


def warn_of_pooled_conditions(
    metric: str,
    frame: pd.DataFrame,
    groups: Groups | None,
    *,
    task: str = "task",
    within: Sequence[str] = (),
    argument: str = "by",
) -> None:
    """For means. `within` is what the metric itself groups by; None is for one with no `by`."""
    apart = [*(groups.names if groups else []), *within]
    by_task = [*apart, task] if task in frame else apart
    varying = [
        *_varying(frame, Groups(frame, apart).ranks, _CONDITIONS),
        *_varying(frame, Groups(frame, by_task).ranks, _TASK_CONDITIONS),
    ]
    if varying:
        fix = _by(groups, varying, argument) if groups else "filter each frame down to one of each"
        _warn(f"{metric} pools episodes that differ in {', '.join(varying)}: {fix}")


def warn_of_unlike_entries(frame: pd.DataFrame, task: str, unranked: int) -> None:
    if _varying(frame, Groups(frame, [task]).ranks, ["task_digest"]):
        _warn(
            "rank_ranges pairs versions of a task that differ in task_digest: "
            "filter the frame down to one version of each task"
        )
    if unranked:
        _warn(
            f"rank_ranges gives no rank to entries that lack a score for some task ({unranked} "
            "here): to rank them, filter the frame down to the tasks that all have scored"
        )


def _episode_keys(frame: pd.DataFrame) -> pd.Series:
    """tide-eval's traces name their episode only in `key`."""
    return column(frame, "key").astype(str).str.extract(r"(?s)^(.*)#t\d+$", expand=False)


def _varying(frame: pd.DataFrame, ranks: Integers, candidates: Sequence[str]) -> list[str]:
    return [name for name in candidates if name in frame and _varies(column(frame, name), ranks)]


def _varies(values: pd.Series, ranks: Integers) -> bool:
    by_group = pd.Series(codes(values)).groupby(ranks)
    return bool((by_group.min() != by_group.max()).any())


def _by(groups: Groups, more: Sequence[str], argument: str = "by") -> str:
    return f"pass {argument}={[*groups.names, *more]!r} to keep them apart"


def _warn(message: str) -> None:
    # Blaming the caller's line also makes Python show it once for each such line.
    warnings.warn(message, stacklevel=2, skip_file_prefixes=(str(Path(__file__).parent),))

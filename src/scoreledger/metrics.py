"""Metrics on DataFrames. Each is also a macro of the same name in SQL.

Each metric is a DuckDB macro. `scoreledger.metrics` runs the same macro on a pandas frame. `by` is
a list of columns to group by, and a null in one is a group like any other.

A score that is null, NaN or infinite is unknown, and enters no mean. If poor attempts are the ones
that go unscored, every figure is too high. A failure that is the agent's fault has a reward, so it
counts.

The units are tasks and attempts, never seeds. Metrics that work by task average each task's
attempts first, give each task the same weight, and skip rows with no task.
"""

from scoreledger.projections.metrics.functions import (
    anytime,
    attempts_needed,
    auc,
    compare,
    confidence_interval,
    efficiency,
    forgetting,
    improvements,
    learning_curve,
    mean_curve,
    pass_at_k,
    rank_ranges,
    rescale_anchored,
    rescale_linear,
    scaling,
    score_intervals,
    time_to,
    transfer,
    worst_case_attempts,
)

__all__ = [
    "anytime",
    "attempts_needed",
    "auc",
    "compare",
    "confidence_interval",
    "efficiency",
    "forgetting",
    "improvements",
    "learning_curve",
    "mean_curve",
    "pass_at_k",
    "rank_ranges",
    "rescale_anchored",
    "rescale_linear",
    "scaling",
    "score_intervals",
    "time_to",
    "transfer",
    "worst_case_attempts",
]

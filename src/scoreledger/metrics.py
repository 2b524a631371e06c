"""Metrics on DataFrames. Each is also a macro of the same name in SQL."""

from scoreledger.projections.metrics.functions import (
    anytime,
    auc,
    compare,
    confidence_interval,
    efficiency,
    forgetting,
    improvements,
    learning_curve,
    pass_at_k,
    rescale_anchored,
    rescale_linear,
    scaling,
    time_to,
    transfer,
)

__all__ = [
    "anytime",
    "auc",
    "compare",
    "confidence_interval",
    "efficiency",
    "forgetting",
    "improvements",
    "learning_curve",
    "pass_at_k",
    "rescale_anchored",
    "rescale_linear",
    "scaling",
    "time_to",
    "transfer",
]

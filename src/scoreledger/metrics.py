"""Metrics on DataFrames. Each is also a macro of the same name in SQL."""

from scoreledger.projections.metrics.budgets import efficiency, scaling
from scoreledger.projections.metrics.curves import anytime, auc, improvements, time_to
from scoreledger.projections.metrics.inference import compare, confidence_interval, pass_at_k
from scoreledger.projections.metrics.rescaling import rescale_anchored, rescale_linear
from scoreledger.projections.metrics.streams import forgetting, learning_curve, transfer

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

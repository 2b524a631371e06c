"""Raw scores on a scale of 0 to 100."""

import pandas as pd

from scoreledger.ledger.errors import InputError
from scoreledger.projections.metrics.columns import numbers
from scoreledger.projections.metrics.engine import finite, finite_or_null, run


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

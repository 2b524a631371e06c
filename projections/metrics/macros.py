"""Defines the metrics on a DuckDB connection. SQL users need no pandas, so this imports none.

Name a table, view or CTE as text, and its columns too: `FROM pass_at_k('episodes', 3)`. The
rescales and `worst_case_attempts` are scalar: `SELECT rescale_linear(reward, 0, 2) FROM episodes`.

- Python's `end` is `stop`, `window` is `width`, and `on` is `task`.
- `auc` reads `best_so_far`, or else `best`.
- If `by` is NULL, it is whichever of `agent`, `model`, `evidence` and `isolation` the source has.
  `learning_curve` and `forgetting` add `stream` and `attempt`. `by := []` pools all rows.
- In `rank_ranges`, `entry` names one column. By default, an entry is each such group.
- Give `attempts_needed` `cost := NULL` if the source has no costs.
- There are no warnings. If a task ran with several budgets, settings or digests, name those columns
  in `by`.
- SQL also returns denominators: `span` from `auc`, `scored` and `episodes` from `efficiency`,
  `cum_count` and `rolling_count` from `learning_curve`, and `stream_count` and `isolated_count`
  from `transfer`.
"""

from collections.abc import Collection
from functools import cache
from itertools import pairwise
from pathlib import Path

from scoreledger.ledger.sql import Connection
from scoreledger.projections.sql_names import names_in, tokens

NAMES = (
    "anytime",
    "auc",
    "time_to",
    "improvements",
    "scaling",
    "efficiency",
    "learning_curve",
    "transfer",
    "forgetting",
    "rescale_linear",
    "rescale_anchored",
    "pass_at_k",
    "confidence_interval",
    "compare",
    "score_intervals",
    "rank_ranges",
    "attempts_needed",
    "worst_case_attempts",
    "mean_curve",
)
_FOLDER = Path(__file__).with_name("sql")


def define_macros(connection: Connection, query: str, defined: Collection[str] = ()) -> list[str]:
    """Defines only those that the query names, since each takes a few milliseconds, and gives
    their names. It leaves out those that are `defined` already."""
    named = sorted(names_in(query).intersection(NAMES).difference(defined))
    for name in dict.fromkeys(needed for metric in named for needed in _with_helpers(metric)):
        connection.execute(_definition(name))
    return named


@cache
def _with_helpers(name: str) -> tuple[str, ...]:
    """Each macro comes after those that it calls."""
    called = (
        token.text
        for token, following in pairwise(tokens(_definition(name)))
        if following.text == "(" and (token.text in NAMES or token.text.startswith("_metric_"))
    )
    return (*(one for other in called if other != name for one in _with_helpers(other)), name)


@cache
def _definition(name: str) -> str:
    return (_FOLDER / f"{name}.sql").read_text("utf-8")

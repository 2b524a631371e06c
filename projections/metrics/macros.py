"""Defines the metrics on a DuckDB connection. SQL users need no pandas, so this imports none."""

import re
from functools import cache
from pathlib import Path

import duckdb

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
)
_FOLDER = Path(__file__).with_name("sql")
_METRIC = re.compile(rf"\b(?:{'|'.join(NAMES)})\b")
_CALL = re.compile(rf"\b(_metric_\w+|{'|'.join(NAMES)})\(")


def define_macros(connection: duckdb.DuckDBPyConnection, query: str) -> None:
    """Defines only those that the query names, since each takes a few milliseconds."""
    named = _METRIC.findall(query.lower())
    for name in dict.fromkeys(needed for metric in named for needed in _with_helpers(metric)):
        connection.execute(_definition(name))


@cache
def _with_helpers(name: str) -> tuple[str, ...]:
    """Each macro comes after those that it calls."""
    called = [other for other in _CALL.findall(_definition(name)) if other != name]
    return (*(needed for other in called for needed in _with_helpers(other)), name)


@cache
def _definition(name: str) -> str:
    return (_FOLDER / f"{name}.sql").read_text("utf-8")

"""The results of `Lab.report`, `failures`, `review`, `compare` and `status`, as pandas frames.

A frame has the columns of the command's `--format json`.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pandas import DataFrame

from scoreledger.errors import InputError
from scoreledger.ledger.canonical_json import plain_json
from scoreledger.ledger.sql import connect
from scoreledger.projections.gate import Gate
from scoreledger.projections.query_result import Rows


@dataclass(frozen=True, eq=False)
class ReportFrames:
    """What `Lab.report` returns."""

    groups: DataFrame  # a row for each task, agent, model and budget
    headline: DataFrame  # a row for each sweep and agent, over all its tasks
    models: DataFrame  # a row for each agent and each model that it called, with the cost
    gate: Gate | None = None  # with `fail_under`


@dataclass(frozen=True, eq=False)
class FailureFrames:
    """What `Lab.failures` returns."""

    episodes: DataFrame  # a row for each failed episode, with its evidence
    summary: DataFrame  # a row for each agent and category, in the order to fix them


@dataclass(frozen=True, eq=False)
class ReviewFrames:
    """What `Lab.review` returns."""

    flags: DataFrame  # a row for each flag
    episodes: DataFrame  # a row for each finished episode, with how far it has been reviewed


@dataclass(frozen=True, eq=False)
class ComparisonFrames:
    """What `Lab.compare` returns."""

    summary: DataFrame  # one row: B minus A in reward, cost, tokens and time, and the verdict
    tasks: DataFrame  # a row for each task
    notes: list[str]  # what makes the two sides less alike than they should be
    gate: Gate | None = None  # with `fail_if_worse`


def as_frame(rows: Rows) -> DataFrame:
    return DataFrame(list(rows.values), columns=list(rows.columns))


def tag_filters(tags: Mapping[str, Any] | None) -> list[str]:
    """NAME=VALUE for each, with the value as DuckDB writes it: 1e-05 is 0.00001 in the tables."""
    if not isinstance(tags, Mapping | None):
        raise InputError('tags are a dict, such as {"prompt": "short"}')
    if not tags:
        return []
    with connect(is_small=True) as connection:
        query = "SELECT key || '=' || coalesce(value ->> '$', 'null') FROM json_each(?)"
        given = json.dumps(plain_json(tags, "tags"))
        return [text for (text,) in connection.execute(query, [given]).fetchall()]

"""The command that queries a lab's tables."""

import sys
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.formats import (
    show,
)
from scoreledger.cli.render.output import warn


def sql(
    query: Annotated[
        str | None, typer.Argument(metavar="[QUERY]", help="DuckDB SQL, or - for stdin.")
    ] = None,
    reward: o.Reward = None,
    as_of: o.AsOf = None,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Query the tables and metrics. With no query, list the tables.

    Examples:
      scoreledger sql
      scoreledger sql "select agent, avg(reward) from episodes group by all"
      scoreledger sql - --format csv < query.sql
    """
    from scoreledger.api import tables
    from scoreledger.files import decode_text

    if query == "-":
        query = decode_text(sys.stdin.buffer.read(), errors="replace")
    show(tables.sql(lab, query, reward=reward, as_of=as_of, warn=warn), output)

import sys
from typing import Annotated

import typer

from scoreledger.api.tables import open_database
from scoreledger.cli import options as o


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
    from scoreledger.cli.render.formats import show

    if query == "-":
        query = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    database = open_database(lab, as_of, reward=reward)
    show(database.contents() if query is None else database.rows(database.ready_for(query)), output)

"""A custom projection in SQL: a file that holds one query."""

import re
from collections.abc import Callable
from pathlib import Path

import duckdb

from scoreledger.ledger.errors import InputError
from scoreledger.ledger.settings_file import read_text
from scoreledger.ledger.sql import Connection, complaint, identifier


def make_from_query(
    connection: Connection, schema: str, name: str, path: Path, ready_for: Callable[[str], object]
) -> None:
    query = read_text(path)
    source, tokens = query.encode(), duckdb.tokenize(query)  # it counts in bytes
    starts = [start for start, kind in tokens if kind.name != "comment"]
    ends = [start for start in starts if source[start : start + 1] == b";"]
    if not starts or ends == starts:
        raise InputError(f"{path}, line 1: it holds no query")
    if more := [start for start in starts if ends and start > ends[0] and start not in ends]:
        line = source.count(b"\n", 0, more[0]) + 1
        raise InputError(f"{path}, line {line}: a projection is one query: join these with WITH")
    ready_for(query)
    try:
        connection.execute(f"USE {schema}")
        connection.execute(f"CREATE TABLE {identifier(name)} AS {query}")
    except duckdb.Error as error:
        told = re.search(r"^LINE (\d+):", str(error), re.MULTILINE)
        # DuckDB tells of no place where a query ends too soon, or fails on some row.
        start = starts[-1] if "at end of input" in str(error) else starts[0]
        line = int(told[1]) if told else source.count(b"\n", 0, start) + 1
        raise InputError(f"{path}, line {line}: {complaint(error)}") from error
    finally:
        connection.execute("USE main")

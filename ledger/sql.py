"""DuckDB connections, and text that stays text in their queries."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb

type Connection = duckdb.DuckDBPyConnection

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "temp_directory": "",
    "python_enable_replacements": False,  # or else our own variables would pass for tables
}


def connect(*, is_small: bool = False) -> Connection:
    """In memory: an open database file would block other readers."""
    # More threads slow a small query down.
    connection = duckdb.connect(config=_SETTINGS | ({"threads": 1} if is_small else {}))
    connection.execute("SET enable_progress_bar = false")
    return connection


def literal(text: str | Path) -> str:
    # Binding a parameter would make DuckDB import pandas.
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def literals(texts: Iterable[str]) -> str:
    """A query with a row for each."""
    return f"SELECT unnest(string_split({literal(' '.join(texts))}, ' '))"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def mentions(query: str, name: str) -> bool:
    """As a word anywhere but in a comment, since a metric takes its table's name in quotes."""
    code = re.sub(r"(?s)('[^']*')|--[^\n]*|/\*.*?\*/", r"\1 ", query)
    return bool(re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", code))


def complaint(error: Exception) -> str:
    """In one line, without the query that DuckDB quotes."""
    return " ".join(str(error).partition("\n\nLINE")[0].split())

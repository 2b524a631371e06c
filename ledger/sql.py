"""DuckDB connections, and text that stays text in their queries."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

type Connection = duckdb.DuckDBPyConnection

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,  # or else our own variables would pass for tables
}
_CONFINED = """
    SET autoload_known_extensions = false;
    SET allow_persistent_secrets = false;
    SET http_proxy = '';  -- it comes from the environment, and may hold a password
    SET enable_external_access = false;
    SET lock_configuration = true;
"""


def connect(file: Path | None = None, *, is_small: bool = False) -> Connection:
    """By default in memory: an open database file would block other readers.

    What does not fit in memory goes to a private folder, which lasts as long as the connection.
    """
    from multiprocessing.util import Finalize

    spill = tempfile.mkdtemp(prefix="scoreledger-sql-")
    # More threads slow a small query down.
    settings = _SETTINGS | {"temp_directory": spill} | ({"threads": 1} if is_small else {})
    connection = duckdb.connect(file or ":memory:", config=settings)
    # Unlike weakref's, it also runs as a pool's worker ends, and never in a fork of its maker.
    Finalize(connection, shutil.rmtree, (spill, True), exitpriority=0)
    connection.execute("SET enable_progress_bar = false")
    return connection


@contextmanager
def on_one_thread(connection: Connection) -> Iterator[None]:
    """For streaming wide rows in order, where each further thread would buffer some 60 MB."""
    [(threads,)] = connection.execute("SELECT current_setting('threads')").fetchall()
    connection.execute("SET threads = 1")
    try:
        yield
    finally:
        connection.execute(f"SET threads = {threads}")


def confine(connection: Connection) -> None:
    """From now on its SQL reaches no network, no extension, and no file but its own."""
    connection.execute(_CONFINED)


def literal(text: str | Path) -> str:
    # Binding a parameter would make DuckDB import pandas.
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def literals(texts: Iterable[str]) -> str:
    """A query with a row for each."""
    return f"SELECT unnest(string_split({literal(' '.join(texts))}, ' '))"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def complaint(error: Exception) -> str:
    """In one line, without the query that DuckDB quotes."""
    return " ".join(str(error).partition("\n\nLINE")[0].split())

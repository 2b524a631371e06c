"""Writes tables as Parquet, in memory that does not grow with the lab."""

import secrets
from pathlib import Path

import duckdb

from scoreledger.ledger.sql import connect, literal
from scoreledger.projections.tables.lazy_tables import Catalog

_MEMORY_LIMIT = "200MB"
_OPTIONS = "FORMAT parquet, ROW_GROUP_SIZE_BYTES '16MB'"


def write_parquet(catalog: Catalog, query: str, path: Path) -> None:
    """The catalog's connection must have one thread. More would each buffer rows, to keep order."""

    def write() -> None:
        catalog.connection.execute(
            f"COPY ({catalog.prepare(query)}) TO {literal(path)} ({_OPTIONS})"
        )

    try:
        catalog.connection.execute(f"SET memory_limit = '{_MEMORY_LIMIT}'")
        write()
    except duckdb.OutOfMemoryException:  # DuckDB cannot spill a batch of very long values
        catalog.connection.execute("RESET memory_limit")
        write()


def as_temporary_parquet(query: str, catalog: Catalog) -> str:
    """Gives a query for the same rows, in a file that lasts as long as the catalog's connection.

    `query` is run by another connection, so it may read files and no table.
    """
    [(folder,)] = catalog.connection.execute("SELECT current_setting('temp_directory')").fetchall()
    path = Path(folder, f"{secrets.token_hex(8)}.parquet")
    with connect(is_small=True) as connection:
        write_parquet(Catalog(connection), query, path)
    return f"FROM read_parquet({literal(path)})"

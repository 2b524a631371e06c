"""A custom projection in SQL: a file that holds one query."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

import duckdb

from scoreledger.errors import InputError
from scoreledger.files import read_text
from scoreledger.ledger.sql import Connection, complaint, confine, connect, identifier, literal
from scoreledger.projections.metrics.macros import define_macros


class SqlProjection:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.text = read_text(path)
        self._source = source = self.text.encode()  # DuckDB counts in bytes
        starts = [start for start, kind in duckdb.tokenize(self.text) if kind.name != "comment"]
        ends = [start for start in starts if source[start : start + 1] == b";"]
        if not starts or ends == starts:
            raise InputError(f"{path}, line 1: it holds no query")
        if more := [start for start in starts if ends and start > ends[0] and start not in ends]:
            line = self._line_at(more[0])
            raise InputError(
                f"{path}, line {line}: a projection is one query: join these with WITH"
            )
        self._starts = starts

    def make(self, connection: Connection, name: str) -> None:
        try:
            connection.execute(f"CREATE TABLE {identifier(name)} AS {self.text}")
        except duckdb.Error as error:
            told = re.search(r"^LINE (\d+):", str(error), re.MULTILINE)
            # DuckDB tells of no place where a query ends too soon, or fails on some row.
            start = self._starts[-1 if "at end of input" in str(error) else 0]
            line = int(told[1]) if told else self._line_at(start)
            raise InputError(f"{self._path}, line {line}: {complaint(error)}") from error

    def make_apart(
        self,
        connection: Connection,
        schema: str,
        name: str,
        tables: Iterable[str],
        *,
        is_confined: bool,
    ) -> None:
        """In a database of its own, which has copies of the schema's `tables` and nothing else."""
        with tempfile.TemporaryDirectory() as scratch:
            file, made = Path(scratch, "projection.duckdb"), identifier(name)
            _copy(
                connection, file, {f"_apart.{t}": f"{schema}.{t}" for t in map(identifier, tables)}
            )
            with connect(file) as apart:
                define_macros(apart, self.text)
                if is_confined:
                    confine(apart)
                self.make(apart, name)
                # A view would be run by the connection that reads it, which is not confined.
                if apart.execute("FROM system.main.duckdb_views() WHERE NOT internal").fetchall():
                    raise InputError(f"{self._path}, line 1: a projection is one query")
            _copy(connection, file, {f"{schema}.{made}": f"_apart.{made}"})

    def _line_at(self, start: int) -> int:
        return self._source.count(b"\n", 0, start) + 1


def _copy(connection: Connection, file: Path, sources: dict[str, str]) -> None:
    """Makes each table from its source, with the file attached as `_apart`."""
    connection.execute(f"ATTACH {literal(file)} AS _apart (STORAGE_VERSION 'latest')")
    try:
        for table, source in sources.items():
            connection.execute(f"CREATE TABLE {table} AS FROM {source}")
    finally:
        connection.execute("DETACH _apart")

"""A custom projection in SQL: a file that holds one query."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

import duckdb

from scoreledger.errors import InputError
from scoreledger.ledger.sql import Connection, complaint, confine, connect, identifier, literal
from scoreledger.projections.metrics.macros import define_macros
from scoreledger.projections.sql_names import Token, tokens


class SqlProjection:
    def __init__(self, path: Path, text: str) -> None:
        """`path` names it in errors."""
        self._path = path
        self.text = text
        self._tokens = tokens(self.text)
        is_end = [(one.kind, one.text) == ("operator", ";") for one in self._tokens]
        if all(is_end):
            raise InputError(f"{path}, line 1: it holds no query")
        for at, token in enumerate(self._tokens[1:], start=1):
            if is_end[at - 1] and not is_end[at]:
                line = self._line_of(token)
                raise InputError(
                    f"{path}, line {line}: a projection is one query: join these with WITH"
                )

    def make(self, connection: Connection, name: str) -> None:
        try:
            connection.execute(f"CREATE TABLE {identifier(name)} AS {self.text}")
        except duckdb.Error as error:
            place = re.search(r"^LINE (\d+):", str(error), re.MULTILINE)
            # DuckDB tells of no place where a query ends too soon, or fails on some row.
            token = self._tokens[-1 if "at end of input" in str(error) else 0]
            line = int(place[1]) if place else self._line_of(token)
            raise InputError(f"{self._path}, line {line}: {complaint(error)}") from error

    def make_isolated(
        self,
        connection: Connection,
        schema: str,
        name: str,
        tables: Iterable[str],
        *,
        is_confined: bool,
    ) -> None:
        """Runs it in a separate database, which has only copies of the schema's `tables`."""
        with tempfile.TemporaryDirectory() as scratch:
            file, made = Path(scratch, "projection.duckdb"), identifier(name)
            _copy(
                connection,
                file,
                {f"_isolated.{t}": f"{schema}.{t}" for t in map(identifier, tables)},
            )
            with connect(file) as isolated:
                define_macros(isolated, self.text)
                if is_confined:
                    confine(isolated)
                self.make(isolated, name)
                # A view would be run by the connection that reads it, which is not confined.
                views = isolated.execute("FROM system.main.duckdb_views() WHERE NOT internal")
                if views.fetchall():
                    raise InputError(f"{self._path}, line 1: a projection is one query")
            _copy(connection, file, {f"{schema}.{made}": f"_isolated.{made}"})

    def _line_of(self, token: Token) -> int:
        return self.text.encode().count(b"\n", 0, token.start) + 1


def _copy(connection: Connection, file: Path, sources: dict[str, str]) -> None:
    """Makes each table from its source, with the file attached as `_isolated`."""
    connection.execute(f"ATTACH {literal(file)} AS _isolated (STORAGE_VERSION 'latest')")
    try:
        for table, source in sources.items():
            connection.execute(f"CREATE TABLE {table} AS FROM {source}")
    finally:
        connection.execute("DETACH _isolated")

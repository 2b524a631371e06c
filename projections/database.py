"""A lab's tables, in an in-memory DuckDB: an open database file would block other readers."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import duckdb
import msgspec

from scoreledger.ledger.errors import InputError, system_error
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.source import Source
from scoreledger.projections.rows import Rows
from scoreledger.projections.staging import COLUMNS, Stager

if TYPE_CHECKING:
    from pandas import DataFrame

# Each may use those before it.
TABLES = ("events", "tries", "corrections", "episodes", "submissions", "snapshots")
_FOLDER = Path(__file__).with_name("tables")

type Parameters = Sequence[object] | Mapping[str, object] | None


class Database:
    def __init__(self, staged: IO[bytes], state: LabState, *, is_live: bool) -> None:
        self.state = state
        self.is_live = is_live
        settings: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": ""}
        self._connection = duckdb.connect(config=settings)
        self._connection.execute("SET enable_progress_bar = false; CREATE SCHEMA raw")
        self._connection.execute(f"CREATE TABLE raw.lab AS SELECT {is_live} AS is_live")
        staged.flush()
        self._connection.execute(
            f"CREATE TABLE raw.events AS FROM read_ndjson({_literal(staged.name)}, "
            f"columns = {COLUMNS})"
        )
        for table in TABLES:
            query = (_FOLDER / f"{table}.sql").read_text("utf-8")
            self._connection.execute(f"CREATE VIEW {table} AS {query}")

    @classmethod
    async def of(cls, source: Source) -> "Database":
        try:
            with tempfile.NamedTemporaryFile(suffix=".ndjson") as staged:
                async with source.replay(Stager(staged)) as replay:
                    return cls(staged, replay.state, is_live=replay.is_live)
        except OSError as error:
            raise system_error(error) from error

    @classmethod
    def empty(cls) -> "Database":
        with tempfile.NamedTemporaryFile(suffix=".ndjson") as staged:
            return cls(staged, LabState(), is_live=False)

    def rows(self, query: str, parameters: Parameters = None) -> Rows:
        """Values of the type JSON come back decoded."""
        with _explained():
            relation = self._relation(query, parameters)
            if relation is None:
                return Rows([], [])
            columns, types = relation.columns, list(map(str, relation.types))
            if any("TIME ZONE" in type_ for type_ in types):  # Python would need pytz for them
                casts = ["::VARCHAR" if "TIME ZONE" in type_ else "" for type_ in types]
                relation = relation.project(", ".join(f"#{i}{c}" for i, c in enumerate(casts, 1)))
            values = relation.fetchall()
        if "JSON" in types:
            values = [tuple(map(_decoded, row, types)) for row in values]
        return Rows(columns, values)

    def frame(self, query: str, parameters: Parameters = None) -> "DataFrame":
        import pandas

        with _explained():
            relation = self._relation(query, parameters)
            return pandas.DataFrame() if relation is None else relation.df()

    def _relation(self, query: str, parameters: Parameters) -> duckdb.DuckDBPyRelation | None:
        if not query.strip(" \t\r\n;"):
            raise InputError(f"the query is empty: select from {', '.join(TABLES)}")
        return self._connection.sql(query, params=parameters)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, UnicodeError) as error:
        problem = " ".join(str(error).partition("\n\nLINE")[0].split())
        if missing := re.search(r"Table with name (\S+) does not exist", problem):
            problem = f"no table {missing[1]}: the tables are {', '.join(TABLES)}"
        raise InputError(f"the query failed: {problem}") from error


def _decoded(value: Any, type_: str) -> object:
    if type_ != "JSON" or value is None:
        return value
    try:
        return msgspec.json.decode(value)
    except msgspec.DecodeError:  # DuckDB's JSON may hold NaN
        return value


def _literal(text: str) -> str:
    # Binding a parameter would make DuckDB import pandas.
    return "'" + text.replace("'", "''") + "'"

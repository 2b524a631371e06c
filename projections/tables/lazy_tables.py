"""Makes each table when it is first needed: planning all of them takes longer than most queries."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from scoreledger.ledger.sql import Connection
from scoreledger.projections.sql_names import tables_read

type Queries = Mapping[str, str]  # by the names of their tables
type _Definition = str | Callable[[Catalog], str]


def table_query(name: str) -> str:
    return (Path(__file__).with_name("sql") / f"{name}.sql").read_text("utf-8")


class Catalog:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._pending: dict[tuple[str, str], tuple[str, _Definition]] = {}

    def add(self, schema: str, queries: Queries, *, computed_once: bool = False) -> None:
        """In each query, a bare name means a table of the same schema."""
        self.connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        kind = "TABLE" if computed_once else "VIEW"
        self._pending |= {(schema, name): (kind, query) for name, query in queries.items()}

    def add_derived(self, schema: str, name: str, derive: Callable[["Catalog"], str]) -> None:
        """For a table whose rows Python works out. `derive` gives a query for them."""
        self.connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        self._pending[schema, name] = "VIEW", derive

    def compute_once(self, schema: str, names: Iterable[str]) -> None:
        """For views that were added, and are yet to be made."""
        for name in names:
            self._pending[schema, name] = "TABLE", self._pending[schema, name][1]

    def load(self, schema: str, queries: Queries) -> Queries:
        """Makes the tables at once, so that they outlast the files that they are read from."""
        self.add(schema, queries, computed_once=True)
        for name in queries:
            self.make(schema, name)
        return {name: f"FROM {schema}.{name}" for name in queries}

    def prepare(self, query: str, schema: str = "main") -> str:
        """Makes the tables that the query reads, and returns the query."""
        for other, name in tables_read(query):
            self.make(other or schema, name)
        return query

    def make(self, schema: str, name: str) -> None:
        if pending := self._pending.pop((schema, name), None):
            try:
                self._create(schema, name, *pending)
            except BaseException:
                self._pending[schema, name] = pending  # so that it can be tried again
                raise

    def _create(self, schema: str, name: str, kind: str, query: _Definition) -> None:
        query = query if isinstance(query, str) else query(self)
        self.prepare(query, schema)
        if kind == "VIEW":  # it finds the tables of its own schema by itself
            self.connection.execute(f"CREATE VIEW {schema}.{name} AS {query}")
            return
        try:
            self.connection.execute(f"USE {schema}; CREATE TABLE {name} AS {query}")
        finally:
            self.connection.execute("USE main")

"""Makes each table when it is first needed: planning all of them takes longer than most queries."""

import re
from collections.abc import Mapping
from pathlib import Path

from scoreledger.ledger.sql import Connection

_READS = re.compile(r"\b(?:FROM|JOIN)\s+(?:(\w+)\.)?(\w+)")


class Catalog:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._waiting: dict[tuple[str, str], tuple[str, str]] = {}

    def add(self, schema: str, queries: Mapping[str, str], *, computed_once: bool = False) -> None:
        """In each query, a bare name means a table of the same schema."""
        self.connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        kind = "TABLE" if computed_once else "VIEW"
        self._waiting |= {(schema, name): (kind, query) for name, query in queries.items()}

    def prepare(self, query: str, schema: str = "main") -> str:
        """Makes what one of our own queries reads, and gives the query back."""
        for other, name in _READS.findall(query):
            self.make(other or schema, name)
        return query

    def make(self, schema: str, name: str) -> None:
        if waiting := self._waiting.pop((schema, name), None):
            kind, query = waiting
            self.prepare(query, schema)
            try:
                self.connection.execute(f"USE {schema}; CREATE {kind} {name} AS {query}")
            finally:
                self.connection.execute("USE main")


def table_query(name: str) -> str:
    return Path(__file__).with_name("sql").joinpath(f"{name}.sql").read_text("utf-8")

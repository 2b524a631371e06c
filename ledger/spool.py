"""A spool holds a log's records on disk, for a second pass once all are verified."""

import tempfile
from collections.abc import Container, Iterator
from typing import Self

from scoreledger.ledger.records import Record, parse_record


class Spool:
    """Holds a log's records on disk, for a second pass once the whole has been verified."""

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, record: Record, *_: object) -> None:
        self._file.write(record.line())

    def records(self, without: Container[str]) -> Iterator[Record]:
        """`without` are the refs of the payloads to leave out."""
        self._file.seek(0)
        for record in map(parse_record, self._file):
            yield record.without(without) if without and record.payloads else record

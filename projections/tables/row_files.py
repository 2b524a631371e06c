"""Hands rows to DuckDB as a file of JSON lines, some 200 times faster than inserting them."""

import tempfile
from collections.abc import Iterable
from typing import Self

import msgspec
from msgspec import inspect

from scoreledger.ledger.sql import identifier, literal
from scoreledger.ledger.traces import MAX_BATCH_BYTES

_ROWS_AT_ONCE = 256
_MOST_ROW_BYTES = MAX_BATCH_BYTES + 2**16
_SQL_TYPES: dict[type[inspect.Type], str] = {
    inspect.BoolType: "BOOLEAN",
    inspect.IntType: "BIGINT",
    inspect.FloatType: "DOUBLE",
    inspect.StrType: "VARCHAR",
    inspect.BytesType: "VARCHAR",  # base64
    inspect.LiteralType: "VARCHAR",
    inspect.DictType: "JSON",
    inspect.AnyType: "JSON",
}

_encoder = msgspec.json.Encoder()


class RowFile[Row: msgspec.Struct]:
    """A temporary file. The fields of `Row` are its columns. A dict or an Any is JSON."""

    def __init__(self, row_type: type[Row]) -> None:
        self._row_type = row_type
        self._unwritten: list[Row] = []

    def __enter__(self) -> Self:
        self._file = tempfile.NamedTemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append(self, row: Row) -> None:
        self._unwritten.append(row)
        if len(self._unwritten) == _ROWS_AT_ONCE:
            self._write()

    def extend(self, rows: Iterable[Row]) -> None:
        self._unwritten += rows
        self._write()

    def query(self) -> str:
        """For the rows so far."""
        self._write()
        self._file.flush()
        row = inspect.type_info(self._row_type)
        assert isinstance(row, inspect.StructType)
        columns = {field.name: _sql_type(field.type) for field in row.fields}
        options = f"columns = {columns}, maximum_object_size = {_MOST_ROW_BYTES}"
        return f"FROM read_ndjson({literal(self._file.name)}, {options})"

    def _write(self) -> None:
        self._file.write(_encoder.encode_lines(self._unwritten))
        self._unwritten.clear()


def _sql_type(of: inspect.Type) -> str:
    match of:
        case inspect.UnionType(types=[known, inspect.NoneType()]):
            return _sql_type(known)
        case inspect.ListType(item_type=item) | inspect.VarTupleType(item_type=item):
            return f"{_sql_type(item)}[]"
        case inspect.StructType(fields=fields):
            members = (f"{identifier(field.name)} {_sql_type(field.type)}" for field in fields)
            return f"STRUCT({', '.join(members)})"
        case _:
            return _SQL_TYPES[type(of)]

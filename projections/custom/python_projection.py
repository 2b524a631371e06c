"""A custom projection in Python: a file whose `fold(events)` gives rows as dicts.

Or its `update(state, event)` keeps a state, and `rows(state)` gives the rows. A `fold` or `rows`
with a second parameter also gets a FoldReader.
"""

import inspect
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, redirect_stdout
from datetime import datetime
from pathlib import Path
from types import ModuleType
from typing import Any

import duckdb
import msgspec

from scoreledger.errors import InputError
from scoreledger.files import read_text
from scoreledger.lab.reader import WHY_NO_LOG_MAY_BE_OPENED, Source
from scoreledger.ledger.sql import Connection, complaint, identifier, literal
from scoreledger.projections.custom.fold_reader import FoldReader
from scoreledger.projections.custom.incremental import current_state
from scoreledger.projections.tables.lazy_tables import Catalog
from scoreledger.projections.tables.segments import read_events

_SQL_TYPES = {
    bool: "BOOLEAN",
    int: "BIGINT",
    float: "DOUBLE",
    str: "VARCHAR",
    datetime: "TIMESTAMP",
}
_NEEDS_FUNCTIONS = (
    "it needs a function fold(events) that yields a dict for each row, "
    "or the two functions update(state, event) and rows(state)"
)
_OPENS_A_LAB = (
    "it opens a lab itself, so it cannot be narrowed to some episodes or to an earlier time: "
    "read through the second parameter of fold(events, reader)"
)


def make_from_fold(
    catalog: Catalog,
    schema: str,
    name: str,
    path: Path,
    source: Source | None,
    *,
    is_narrowed: bool,
    state_file: Path | None,
) -> None:
    """`is_narrowed` says that the schema's tables are of only a part of the log."""
    catalog.make(schema, "events")
    connection, text, line = catalog.connection, read_text(path), 1
    events = f"{schema}.events"
    module = ModuleType(f"scoreledger_projection_{name}".replace(".", "_"))
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and pickle look for it there
    try:
        with ExitStack() as held:
            held.enter_context(redirect_stdout(sys.stderr))  # rows are alone on stdout
            if is_narrowed:
                token = WHY_NO_LOG_MAY_BE_OPENED.set(_OPENS_A_LAB)
                held.callback(WHY_NO_LOG_MAY_BE_OPENED.reset, token)
            exec(compile(text, path, "exec", dont_inherit=True), module.__dict__)
            given: object
            if callable(make_rows := getattr(module, "fold", None)):
                line = _first_line(make_rows)
                given = read_events(connection, f"FROM {events}")
            elif callable(make_rows := getattr(module, "rows", None)) and hasattr(module, "update"):
                line = _first_line(module.update)
                given = current_state(module, path, connection, events, state_file)
                line = _first_line(make_rows)
            else:
                raise InputError(_NEEDS_FUNCTIONS)
            reader = [FoldReader(catalog, schema, source, held)] if _needs_reader(make_rows) else []
            rows = _rows(make_rows(given, *reader))
        _store(connection, f"{schema}.{identifier(name)}", rows, getattr(module, "COLUMNS", ()))
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{path}, line {_line(error, path) or line}: {_describe(error)}"
        ) from error


def _first_line(function: object) -> int:
    return function.__code__.co_firstlineno if hasattr(function, "__code__") else 1


def _needs_reader(fold: Callable[..., object]) -> bool:
    """A second parameter that has a default keeps it."""
    try:
        inspect.signature(fold).bind("events")
    except TypeError:
        return True
    return False


def _rows(given: object) -> list[dict[str, Any]]:
    if not isinstance(given, Iterable) or isinstance(given, Mapping | str):
        raise InputError(f"it must yield dicts or return a list of them, not {_kind(given)}")
    rows = []
    for row in given:
        if not isinstance(row, Mapping):
            raise InputError(f"each row must be a dict, not {_kind(row)}")
        rows.append({str(name): _plain(value) for name, value in row.items()})
    return rows


def _plain(value: Any) -> object:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return float(value)
    return value.tolist() if hasattr(value, "tolist") else value  # from numpy


def _store(
    connection: Connection, table: str, rows: list[dict[str, Any]], declared: Iterable[str]
) -> None:
    names = list(dict.fromkeys([*declared, *(name for row in rows for name in row)]))
    if len({name.lower() for name in names}) < len(names):
        raise InputError(f"columns must differ by more than letter case: {', '.join(names)}")
    columns = ", ".join(
        f"{literal(name)}: '{_sql_type({type(row.get(name)) for row in rows})}'"
        for name in names or ["episode_id"]  # a table needs a column
    )
    with tempfile.NamedTemporaryFile() as file:
        file.write(msgspec.json.Encoder().encode_lines(rows))
        file.flush()
        rows_query = f"FROM read_ndjson({literal(file.name)}, columns = {{{columns}}})"
        connection.execute(f"CREATE TABLE {table} AS {rows_query}")


def _sql_type(kinds: set[type]) -> str:
    kinds = kinds - {type(None)} or {str}
    if kinds == {int, float}:
        return "DOUBLE"
    return _SQL_TYPES.get(kinds.pop(), "JSON") if len(kinds) == 1 else "JSON"


def _line(error: BaseException, path: Path) -> int | None:
    if isinstance(error, SyntaxError) and error.filename == str(path):
        return error.lineno
    frames = traceback.extract_tb(error.__traceback__)
    return next((one.lineno for one in reversed(frames) if one.filename == str(path)), None)


def _describe(error: BaseException) -> str:
    if isinstance(error, InputError | duckdb.Error):
        return complaint(error)
    return f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"


def _kind(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"

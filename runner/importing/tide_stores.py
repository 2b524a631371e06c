"""Reads a tide store, and never writes to it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from scoreledger.ledger.errors import InputError
from scoreledger.ledger.events import Point
from scoreledger.runner.agents.secrets import Scrubber
from scoreledger.runner.foreign_json import as_name
from scoreledger.runner.importing.tide_rows import Row, cut_off_trial, finished_trial, points_in
from scoreledger.runner.importing.trials import ForeignJob, Trial, names_for

_COLUMNS = "task, tags, rewards, uri, created_at"
_EPISODES = f"SELECT key, {_COLUMNS} FROM results WHERE kind = 'episode' ORDER BY created_at, key"
# tide writes an episode's row last, so these are the traces of episodes that were cut off.
_ORPHANS = f"""
    SELECT substr(key, 1, length(key) - 3) AS episode, {_COLUMNS} FROM results AS point
    WHERE key GLOB '*#t0' AND kind = 'trace'
    AND NOT EXISTS (SELECT 1 FROM results WHERE key = substr(point.key, 1, length(point.key) - 3))
"""
_POINTS = """
    SELECT tags, rewards FROM results
    WHERE key >= :key || '#t0' AND key < :key || '#t:' AND +kind = 'trace'
    AND substr(key, length(:key) + 3) NOT GLOB '*[^0-9]*' ORDER BY length(key), key
"""
_FIRST_POINT = "SELECT 1 FROM results WHERE key = ? || '#t0'"
_STORED_COLUMNS = "SELECT name, pk FROM pragma_table_info('results')"  # none that is computed
_WAL_VERSION_AT = 18  # in the file's header


@contextmanager
def open_store(path: Path) -> Iterator[ForeignJob]:
    """Its trials' points can be read until the block ends."""
    try:
        with closing(sqlite3.connect(_read_only_uri(path), uri=True)) as store:
            store.text_factory = partial(bytes.decode, errors="replace")
            _check_table(store)
            found = list(_trials(store))
            named = path.parent if path.stem == "results" else path.with_suffix("")
            names = names_for(as_name(named.name) or "tide", named.parent)
            yield ForeignJob(
                names=names, key="tide", has_id=True, numbers_attempts=True, trials=found
            )
    # SQLite's complaint may quote a damaged schema, and then be no UTF-8 itself.
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise InputError(
            f"cannot read {path} as a tide store ({error}): name a results.sqlite that tide wrote, "
            "and keep any -wal file beside it"
        ) from error


def _read_only_uri(path: Path) -> str:
    try:
        with path.open("rb") as file:
            is_wal = file.read(_WAL_VERSION_AT + 1)[_WAL_VERSION_AT:] == b"\2"
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    # Even a reader would create the WAL's files, and fail where the folder is read-only.
    is_at_rest = is_wal and not Path(f"{path}-wal").exists()
    return f"{path.as_uri()}?{'immutable=1' if is_at_rest else 'mode=ro'}"


def _check_table(store: sqlite3.Connection) -> None:
    """A view could go on without end, and with no index each episode would cost a full scan."""
    places_in_key = dict(store.execute(_STORED_COLUMNS))
    if places_in_key.get("key") != 1 or not places_in_key.keys() >= {"kind", *Row._fields}:
        raise sqlite3.DatabaseError("it has no table `results` with tide's columns and primary key")


def _trials(store: sqlite3.Connection) -> Iterator[Trial]:
    scrubber = Scrubber()
    for row in map(Row._make, store.execute(_EPISODES)):
        has_points = store.execute(_FIRST_POINT, [row.key]).fetchone() is not None
        yield finished_trial(row, scrubber, partial(_points, store, row.key), has_points=has_points)
    for row in map(Row._make, store.execute(_ORPHANS)):
        yield cut_off_trial(row, scrubber)


def _points(store: sqlite3.Connection, key: object) -> list[Point]:
    return points_in(store.execute(_POINTS, {"key": key}))

"""A projection's `update(state, event)`, applied only to the events that its saved state lacks.

The state is a pickle, so it is kept only in the cache of a lab whose code may run.
"""

import os
import pickle
import sys
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import msgspec

from scoreledger.errors import InputError
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger.sql import Connection
from scoreledger.projections.tables.keyed_files import read_keyed, write_keyed
from scoreledger.projections.tables.segments import read_events


class _Saved(NamedTuple):
    state: dict[Any, Any]
    events: int = 0
    last_hash: str | None = None


def state_file(lab: LabFolder, redactions: int, projection: str) -> Path:
    """A state from before a redaction has another name, and so is neither read nor kept."""
    return lab.cache / f"{sha256(os.fsencode(projection)).hexdigest()[:32]}.{redactions}.projection"


def current_state(
    module: ModuleType, path: Path, connection: Connection, events: str, file: Path | None
) -> dict[Any, Any]:
    """After all `events`. With a `file`, that table must hold the whole log."""
    constants = _constants(module)
    key = _key(path, constants)
    state, count, last_hash = saved = _read(file, key, connection, events) or _Saved({})
    for event in read_events(connection, f"FROM {events} WHERE seq >= {count}"):
        if (returned := module.update(state, event)) is not None and returned is not state:
            raise InputError("update must change state in place, and neither return nor yield")
        count, last_hash = count + 1, event.hash
    if count > saved.events:
        # Checked even where nothing is saved, so that a projection does not break as its lab grows.
        if changed := [n for n, value in _constants(module).items() if value != constants.get(n)]:
            raise InputError(f"update changes {changed[0]}, which is not saved: keep it in state")
        content = _pickled(_Saved(state, count, last_hash))
        if file:
            write_keyed(file, key, content)
    return state


def _read(file: Path | None, key: bytes, connection: Connection, events: str) -> _Saved | None:
    if not (content := file and read_keyed(file, key)):
        return None
    try:
        saved: _Saved = pickle.loads(content)
    except Exception:  # a library whose objects it holds has changed
        return None
    found = connection.execute(f"SELECT hash FROM {events} WHERE seq = {saved.events - 1}")
    return saved if found.fetchall() == [(saved.last_hash,)] else None


def _pickled(saved: _Saved) -> bytes:
    try:
        return pickle.dumps(saved)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(
            f"its state cannot be saved ({error}): keep no lambda, generator or open file in it"
        ) from error


def _key(path: Path, constants: dict[str, bytes]) -> bytes:
    """All but the events that a state is known to depend on."""
    sources = [path, *sorted(path.parent.glob("_*.py"))]
    digests = [sha256(one.read_bytes()).digest() for one in sources]
    return msgspec.msgpack.encode([sys.version, digests, constants])


def _constants(module: ModuleType) -> dict[str, bytes]:
    """Its variables that hold plain data, which it may have read from a file or the environment."""
    found = {}
    for name, value in vars(module).items():
        if not name.startswith("__"):
            with suppress(TypeError, ValueError, OverflowError, RecursionError):
                found[name] = _encoded(value)
    return found


def _encoded(value: object) -> bytes:
    try:
        return msgspec.msgpack.encode(value, order="deterministic")
    except TypeError:  # its keys or members cannot be sorted
        return msgspec.msgpack.encode(value)

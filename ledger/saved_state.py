"""A replay's state in files, so that the next reader continues from there.

Its large dicts are stored in pages, and a reader loads only those that it asks for. Each save
writes a new file with the pages that were loaded. They take the place of those in earlier files.
"""

import io
import pickle
import sqlite3
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

from scoreledger.ledger.fold.sweeps import Sweep
from scoreledger.ledger.replay_state import ReplayState

_PAGE_SIZE = 64  # entries. Those of one page share their equal values.
_ROOT = ("", 0)
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE pages (dict TEXT, number INTEGER, data BLOB, PRIMARY KEY (dict, number));
    CREATE TABLE keys (dict TEXT, key TEXT, rank INTEGER, PRIMARY KEY (dict, key)) WITHOUT ROWID;
"""
# The modules of `ledger` whose classes a saved state may name. Making one of them does nothing.
_DATA_MODULES = (
    *("checkpoint_history", "episode_spec", "events", "fold", "merkle"),
    *("public_keys", "records", "replay_state", "verifier"),
)


class StateChanges:
    """A state as it stands now, without the pages that it has not loaded."""

    def __init__(self, reached: ReplayState) -> None:
        self._pages: list[tuple[str, int, bytes]] = []
        self._keys: list[tuple[str, str, int]] = []
        message, progress, state = reached
        progress = progress._replace(**self._all_paged(progress, "heads", "aliases"))
        state = replace(
            state,
            **self._all_paged(
                state, "episodes", "specs", "proofs", "task_versions", "task_digests"
            ),
            sweeps=self._paged("sweeps", state.sweeps, self._with_paged_plan),
            _interned={},
        )
        self._pages.append((*_ROOT, pickle.dumps(ReplayState(message, progress, state))))

    def write(self, path: Path, replacing: Sequence["StateFile"]) -> None:
        """To a new file, which also gets what the files that it is `replacing` still have."""
        try:
            with closing(sqlite3.connect(path)) as database:
                database.executescript(_SCHEMA)
                for table, rows in (("pages", self._pages), ("keys", self._keys)):
                    insert = f"INSERT OR IGNORE INTO {table} VALUES (?, ?, ?)"
                    database.executemany(insert, rows)
                    for file in reversed(replacing):
                        database.executemany(insert, file.execute(f"SELECT * FROM {table}"))
                database.commit()
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot write {path}: {error}") from error

    def _all_paged(self, holder: object, *names: str) -> dict[str, Any]:
        return {name: self._paged(name, getattr(holder, name)) for name in names}

    def _with_paged_plan(self, sweep_id: str, sweep: Sweep) -> Sweep:
        return replace(sweep, specs=self._paged(f"plan {sweep_id}", sweep.specs))

    def _paged[V](
        self, name: str, whole: Mapping[str, V], to_save: Callable[[str, V], V] = lambda _, v: v
    ) -> Any:
        """Returns what stands for the dict in its holder."""
        if isinstance(whole, PagedDict):
            pages, saved = whole.loaded_pages(), whole.saved
        else:
            pages, saved = dict(enumerate(batched(whole, _PAGE_SIZE))), 0
        for number, keys in pages.items():
            page = {key: to_save(key, whole[key]) for key in keys}
            self._pages.append((name, number, pickle.dumps(page)))
            ranked = enumerate(keys, start=number * _PAGE_SIZE)
            self._keys += [(name, key, rank) for rank, key in ranked if rank >= saved]
        return _SavedDict(name, len(whole))


class StateFile(sqlite3.Connection):
    """It never changes, so it needs no lock, and stays readable when it is deleted."""

    def __init__(self, path: Path) -> None:
        uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
        super().__init__(uri, uri=True, check_same_thread=False)

    def __del__(self) -> None:
        self.close()


def load_state(files: Sequence[StateFile]) -> ReplayState:
    """The latest of the `files` comes last."""
    reached: ReplayState = _load_page(files, *_ROOT)
    return reached


class PagedDict[V](MutableMapping[str, V]):
    """A saved dict, in the order of its keys' arrival. It can grow, and its values can change."""

    def __init__(self, files: Sequence[StateFile], name: str, saved: int) -> None:
        self.saved = self._length = saved  # how many entries the files have
        self._files = files
        self._name = name
        self._values: dict[str, V] = {}
        self._pages: dict[int, list[str]] = {}  # the keys of those that are loaded
        self._is_whole = not saved

    def __getitem__(self, key: str) -> V:
        if key not in self._values and not self._is_whole:
            query = "SELECT rank FROM keys WHERE dict = ? AND key = ?"
            if (rank := _find(self._files, query, self._name, key)) is not None:
                self._page(rank // _PAGE_SIZE)
        return self._values[key]

    def __setitem__(self, key: str, value: V) -> None:
        if key not in self:
            self._page(self._length // _PAGE_SIZE).append(key)
            self._length += 1
        self._values[key] = value

    def __delitem__(self, key: str) -> None:
        raise TypeError("the fold removes nothing")

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[str]:
        """It loads no value."""
        query = "SELECT key FROM keys WHERE dict = ? ORDER BY rank"
        for file in self._files:
            yield from (key for (key,) in file.execute(query, [self._name]).fetchall())
        for rank in range(self.saved, self._length):
            yield self._pages[rank // _PAGE_SIZE][rank % _PAGE_SIZE]

    def loaded_pages(self) -> Mapping[int, Sequence[str]]:
        return self._pages

    def _page(self, number: int) -> list[str]:
        if number not in self._pages:
            is_saved = number * _PAGE_SIZE < self.saved
            page = _load_page(self._files, self._name, number) if is_saved else {}
            self._values |= page
            self._pages[number] = list(page)
            self._is_whole = len(self._values) == self._length
        return self._pages[number]


class _SavedDict(NamedTuple):
    name: str
    length: int

    def __reduce__(self) -> tuple[Any, ...]:
        return PagedDict, tuple(self)


def _load_page(files: Sequence[StateFile], name: str, number: int) -> Any:
    data = _find(files, "SELECT data FROM pages WHERE dict = ? AND number = ?", name, number)
    return _DataUnpickler(data, files).load()


def _find(files: Sequence[StateFile], query: str, *values: object) -> Any:
    for file in reversed(files):
        for (found,) in file.execute(query, values).fetchall():
            return found
    return None


class _DataUnpickler(pickle.Unpickler):
    """A lab may come from a stranger, and a plain pickle could run any code."""

    def __init__(self, data: bytes, files: Sequence[StateFile]) -> None:
        super().__init__(io.BytesIO(data))
        self._files = files

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, PagedDict.__name__):
            return partial(PagedDict, self._files)
        if module.startswith("msgspec.") and name.lstrip("_") == "rebuild":  # a keyword-only struct
            return super().find_class(module, name)
        package, _, inner = module.partition(".ledger.")
        is_ours = package == "scoreledger" and inner.split(".")[0] in _DATA_MODULES
        if is_ours and name.isidentifier():
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a replay's state")

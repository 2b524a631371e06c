"""Finds custom projections, and makes each table when a query names it.

One that is broken costs only its own table.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import duckdb

from scoreledger.errors import InputError
from scoreledger.files import read_text
from scoreledger.lab.reader import Source
from scoreledger.ledger.bundle.contents import projection_member
from scoreledger.ledger.sql import complaint, identifier
from scoreledger.projections.custom.narrowing import keep_selected_rows
from scoreledger.projections.custom.python_projection import make_from_fold
from scoreledger.projections.custom.sql_projection import SqlProjection
from scoreledger.projections.metrics.macros import define_macros
from scoreledger.projections.sql_names import names_in
from scoreledger.projections.tables.lazy_tables import Catalog
from scoreledger.projections.tables.schema import TABLES

ENTRY_POINT_GROUP = "scoreledger.projections"
_SUFFIXES = (".sql", ".py")
_TRIAL = "as_bundled"
_NOT_CARRIED = "the bundle would not carry it"


class CustomTables:
    def __init__(
        self,
        folder: Path | None,
        catalog: Catalog,
        schema: str = "main",
        untrusted: str | None = None,
        *,
        source: Source | None = None,
        bundled: Mapping[str, str] | None = None,
        is_of_the_past: bool = False,
        state_file: Callable[[str], Path] | None = None,
    ) -> None:
        """They are made in `schema`, from the tables that they find there. `untrusted` says why
        the files in `folder` are not: then its Python is not run, and its SQL is confined.

        `bundled` is a bundle's SQL by name. It is confined too, and runs only when asked for.
        `state_file` says where the projection of a name may keep its state."""
        self._source = source
        self._bundled = bundled or {}
        self._is_narrowed = schema != "main" or is_of_the_past
        self._state_file = None if self._is_narrowed else state_file
        self._untrusted = untrusted
        self.schema = schema
        self.problems: dict[str, str] = {}  # by the table's name, or else by its file or package
        self._folder = folder
        self._catalog = catalog
        self._connection = catalog.connection
        self._begun: set[str] = set()
        self._made: set[str] = set()

    @cached_property
    def files(self) -> dict[str, Path]:
        """By the names of their tables. The lab's own take the place of a package's."""
        files: dict[str, Path] = {}
        for package, folders in _package_folders():
            if not folders:
                self.problems[package] = f"{package} is named as projections, but is no package"
            for folder in folders:
                files |= self._files_in(folder)
        for name, text in self._bundled.items():
            path = Path(projection_member(name))
            if name not in TABLES and name not in files:
                files[name] = path
            elif name in TABLES or read_text(files[name]) != text:
                owner = "a built-in table" if name in TABLES else files[name]
                self.problems[str(path)] = f"the bundle's {path} is left out: {owner} has its name"
        return files | (self._files_in(self._folder) if self._folder else {})

    @property
    def names(self) -> list[str]:
        return sorted(self.files)

    @property
    def bundled(self) -> dict[str, str]:
        """The SQL of those that came in a bundle, by name."""
        return {
            name: text
            for name, text in sorted(self._bundled.items())
            if self.files.get(name) == Path(projection_member(name))
        }

    @property
    def unasked(self) -> list[str]:
        """Those that may run without being asked for by name. A stranger's SQL may never end."""
        return sorted(self.files.keys() - self.bundled.keys())

    def prepare(self, query: str, *, with_bundled: bool = False) -> None:
        """Makes the tables and metrics that a user's query may mean."""
        for name in self._named_in(query):
            self._catalog.make(self.schema, name)
            if with_bundled or name not in self.bundled:
                self.make(name)
        define_macros(self._connection, query)

    def making_missing[T](self, run_query: Callable[[], T]) -> T:
        """Makes a bundle's table only once DuckDB misses it, since a column may have its name."""
        while True:
            try:
                return run_query()
            except duckdb.CatalogException as error:
                missing = missing_table(complaint(error))
                name = missing[1].lower() if missing else ""
                if name not in self.bundled or name in self._begun or not self.make(name):
                    raise

    def as_bundled(self, texts: Mapping[str, str]) -> "CustomTables":
        """As a bundle with only that SQL would have them. They last until the next call."""
        self._connection.execute(f"DROP SCHEMA IF EXISTS {_TRIAL} CASCADE")
        self._catalog.add(_TRIAL, {table: f"FROM {self.schema}.{table}" for table in TABLES})
        trial = CustomTables(None, self._catalog, _TRIAL, bundled=texts)
        trial.files = {name: Path(projection_member(name)) for name in texts}
        trial.problems = dict.fromkeys(self.files.keys() - texts.keys(), _NOT_CARRIED)
        return trial

    def sql_of(self, name: str) -> str:
        """Of a projection in SQL."""
        return self.bundled[name] if name in self.bundled else read_text(self._runnable(name))

    def make(self, name: str) -> bool:
        """Whether the table is there."""
        if (path := self.files.get(name)) and name not in self._begun:
            self._begun.add(name)
            try:
                self._make(name, path)
                self._made.add(name)
            except InputError as error:
                self.problems[name] = self._with_cause(str(error))
            except duckdb.Error as error:
                self.problems[name] = self._with_cause(f"{path}: {complaint(error)}")
        return path is not None and name not in self.problems

    def query(self, name: str) -> str:
        """For all rows of a table in its schema, which may be a built-in one."""
        return f"FROM {self.schema}.{identifier(name)}"

    def _named_in(self, query: str) -> list[str]:
        """The tables that a query may mean, built-in or custom."""
        names = names_in(query)
        lists_tables = {"show", "tables"} <= names or any(
            name == "information_schema" or name.startswith("duckdb_") for name in names
        )
        return [name for name in (*TABLES, *self.names) if lists_tables or name in names]

    def _why_confined(self, name: str) -> str | None:
        if name in self.bundled:
            return "a bundle's reader has only its tables"
        return self._untrusted if self.files[name].parent == self._folder else None

    def _runnable(self, name: str) -> Path:
        path, why = self.files[name], self._why_confined(name)
        is_plain = path.is_file() and not (path.is_symlink() or path.parent.is_symlink())
        if why and not (path.suffix.lower() == ".sql" and is_plain):
            raise InputError(f"{path} is not run, since {why}")
        return path

    def _make(self, name: str, path: Path) -> None:
        catalog, schema, why_confined = self._catalog, self.schema, self._why_confined(name)
        if path.suffix.lower() != ".sql":
            make_from_fold(
                catalog,
                schema,
                name,
                self._runnable(name),
                self._source,
                is_narrowed=self._is_narrowed,
                state_file=self._state_file(name) if self._state_file else None,
            )
            if schema != "main":
                keep_selected_rows(catalog, schema, name, path, reads_files=False)
            return
        query = SqlProjection(path, self.sql_of(name))
        self.prepare(query.text, with_bundled=name in self.bundled)
        if schema == "main" and not why_confined:
            query.make(self._connection, name)
            return
        # Beside the whole lab's tables, a narrowed query could name them by their schema.
        tables = [one for one in self._named_in(query.text) if one in TABLES or one in self._made]
        try:
            query.make_isolated(self._connection, schema, name, tables, is_confined=True)
        except InputError as error:
            if not isinstance(error.__cause__, duckdb.PermissionException):
                raise
            if why_confined:
                raise InputError(
                    f"{path} may reach no file or network, since {why_confined}"
                ) from error
            query.make_isolated(self._connection, schema, name, tables, is_confined=False)
            keep_selected_rows(catalog, schema, name, path, reads_files=True)

    def _files_in(self, folder: Path) -> dict[str, Path]:
        files: dict[str, Path] = {}
        for path in _projection_files(folder):
            name = path.stem.lower()
            if name in TABLES or name in files:
                owner = files[name].name if name in files else "a built-in table"
                self.problems[str(path)] = f"{path}: {owner} has that name: rename the file"
            else:
                files[name] = path
        return files

    def _with_cause(self, problem: str) -> str:
        if not (missing := missing_table(problem)):
            return problem
        name = missing[1].lower()
        if self.problems.get(name) == _NOT_CARRIED:
            why = f"it reads {name}, which is not among the bundle's projections"
        elif name in self.problems:
            why = f"it reads {name}, which is broken: {self.problems[name]}"
        elif name in self.files:
            why = f"it reads {name}, which cannot be made before it"
        else:
            why = f"no table {missing[1]}: the tables are {', '.join([*TABLES, *self.names])}"
        return problem.replace(missing[0], why)


def missing_table(problem: str) -> re.Match[str] | None:
    """DuckDB's words for a table that is not there. The group is its name."""
    return re.search(r'(?:Catalog Error: )?Table with name "?(.+?)"? does not exist.*', problem)


def _projection_files(folder: Path) -> list[Path]:
    """A name that starts with _ or . is a helper's or an editor's."""
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    return [p for p in paths if p.suffix.lower() in _SUFFIXES and not p.name.startswith(("_", "."))]


def _package_folders() -> Iterator[tuple[str, list[Path]]]:
    """By the package that each entry point names. It has no folders if it cannot be found."""
    from importlib.metadata import entry_points

    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            spec = find_spec(entry.module)
        except Exception:  # it imports the packages above this one
            spec = None
        yield entry.value, [Path(one) for one in (spec and spec.submodule_search_locations) or ()]

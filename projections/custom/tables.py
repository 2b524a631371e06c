"""Finds custom projections, and makes each table when a query names it.

One that is broken costs only its own table.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import duckdb

from scoreledger.errors import InputError
from scoreledger.ledger.sql import complaint, identifier
from scoreledger.projections.custom.python_projection import make_from_fold
from scoreledger.projections.custom.sql_projection import SqlProjection
from scoreledger.projections.metrics.macros import define_macros
from scoreledger.projections.sql_names import names_in
from scoreledger.projections.tables.lazy_tables import Catalog
from scoreledger.projections.tables.schema import TABLES

ENTRY_POINT_GROUP = "scoreledger.projections"
_SUFFIXES = (".sql", ".py")


class CustomTables:
    def __init__(
        self,
        folder: Path | None,
        catalog: Catalog,
        schema: str = "main",
        untrusted: str | None = None,
    ) -> None:
        """They are made in `schema`, from the tables that they find there. `untrusted` says why
        the files in `folder` are not: then its Python is not run, and its SQL is confined."""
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
        return files | (self._files_in(self._folder) if self._folder else {})

    @property
    def names(self) -> list[str]:
        return sorted(self.files)

    def prepare(self, query: str) -> None:
        """Makes the tables and metrics that a user's query may mean."""
        for name in self._named_in(query):
            self._catalog.make(self.schema, name)
            self.make(name)
        define_macros(self._connection, query)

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

    def _make(self, name: str, path: Path) -> None:
        is_sql = path.suffix.lower() == ".sql"
        is_confined = self._untrusted is not None and path.parent == self._folder
        is_plain = path.is_file() and not (path.is_symlink() or path.parent.is_symlink())
        if is_confined and not (is_sql and is_plain):
            raise InputError(f"{path} is not run, since {self._untrusted}")
        if not is_sql:
            self._catalog.make(self.schema, "events")
            make_from_fold(self._connection, self.schema, name, path)
            return
        self.prepare((query := SqlProjection(path)).text)
        if self.schema == "main" and not is_confined:
            query.make(self._connection, name)
            return
        # Beside the whole lab's tables, a narrowed query could name them by their schema.
        tables = [one for one in self._named_in(query.text) if one in TABLES or one in self._made]
        try:
            query.make_isolated(
                self._connection, self.schema, name, tables, is_confined=is_confined
            )
        except InputError as error:
            if is_confined and isinstance(error.__cause__, duckdb.PermissionException):
                raise InputError(
                    f"{path} may reach no file or network, since {self._untrusted}"
                ) from error
            raise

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
        if name in self.problems:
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

"""Makes each custom table when a query names it. One that is broken costs only its own table."""

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from scoreledger.ledger.errors import InputError
from scoreledger.ledger.sql import Connection, identifier
from scoreledger.projections.custom.discovery import files_in, package_folders
from scoreledger.projections.custom.folds import make_from_fold
from scoreledger.projections.custom.queries import make_from_query
from scoreledger.projections.schema import TABLES


class CustomTables:
    def __init__(
        self,
        folder: Path | None,
        connection: Connection,
        ready_for: Callable[[str], object],
        schema: str = "main",
    ) -> None:
        """They are made in `schema`, from the tables that they find there."""
        self.schema = schema
        self.problems: dict[str, str] = {}  # by the table's name, or else by its file or package
        self._folder = folder
        self._connection = connection
        self._ready_for = ready_for
        self._begun: set[str] = set()

    @cached_property
    def files(self) -> dict[str, Path]:
        """By the names of their tables. The lab's own take the place of a package's."""
        files: dict[str, Path] = {}
        for package, folders in package_folders():
            if not folders:
                self.problems[package] = f"{package} is named as projections, but is no package"
            for folder in folders:
                files |= self._files_in(folder)
        return files | (self._files_in(self._folder) if self._folder else {})

    @property
    def names(self) -> list[str]:
        return sorted(self.files)

    def make(self, name: str) -> bool:
        """Whether the table is there."""
        if (path := self.files.get(name)) and name not in self._begun:
            self._begun.add(name)
            try:
                if path.suffix.lower() == ".sql":
                    make_from_query(self._connection, self.schema, name, path, self._ready_for)
                else:
                    self._ready_for("events")
                    make_from_fold(self._connection, self.schema, name, path)
            except InputError as error:
                self.problems[name] = self._with_cause(str(error))
        return path is not None and name not in self.problems

    def query(self, name: str) -> str:
        """For all rows of a table in its schema, which may be a built-in one."""
        return f"FROM {self.schema}.{name if name in TABLES else identifier(name)}"

    def _files_in(self, folder: Path) -> dict[str, Path]:
        files: dict[str, Path] = {}
        for path in files_in(folder):
            name = path.stem.lower()
            if name in TABLES or name in files:
                owner = files[name].name if name in files else "a built-in table"
                self.problems[str(path)] = f"{path}: {owner} has that name: rename the file"
            else:
                files[name] = path
        return files

    def _with_cause(self, problem: str) -> str:
        missing = re.search(
            r'(?:Catalog Error: )?Table with name "?(.+?)"? does not exist.*', problem
        )
        if not missing:
            return problem
        name = missing[1].lower()
        if name in self.problems:
            why = f"it reads {name}, which is broken: {self.problems[name]}"
        elif name in self.files:
            why = f"it reads {name}, which cannot be made before it"
        else:
            why = f"no table {missing[1]}: the tables are {', '.join([*TABLES, *self.names])}"
        return problem.replace(missing[0], why)

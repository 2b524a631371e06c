"""The result of a query, without the weight of pandas."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

type Record = dict[str, Any]  # a row, by the names of its columns


class Rows(NamedTuple):
    columns: Sequence[str]
    values: Sequence[Sequence[Any]]

    @classmethod
    def of(cls, columns: Sequence[str], records: Iterable[Mapping[str, Any]]) -> "Rows":
        return cls(columns, [[record[name] for name in columns] for record in records])

    def records(self) -> list[Record]:
        """A column's name that comes twice gets a number the second time."""
        names: list[str] = []
        for column in self.columns:
            name, repeats = column, 0
            while name in names:
                repeats += 1
                name = f"{column}_{repeats}"
            names.append(name)
        return [dict(zip(names, row, strict=True)) for row in self.values]

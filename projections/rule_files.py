"""Reads the files in which a lab has rules of its own, for failures or for flags."""

from pathlib import Path
from typing import Annotated, Any

import duckdb
import msgspec

from scoreledger.errors import InputError
from scoreledger.files import SettingsFile, as_typed
from scoreledger.ledger.failures.classifier import matches
from scoreledger.ledger.sql import Connection, complaint

FAILURES, FLAGS = _NAMES = ("failures.toml", "flags.toml")
_MOST_RULES = 200
_WORDS = ("category", "source", "fault", "kind", "role")


class _File(msgspec.Struct, forbid_unknown_fields=True):
    rule: Annotated[list[dict[str, Any]], msgspec.Meta(max_length=_MOST_RULES)] = []


def rules_file(folder: Path | None, name: str, untrusted: str | None) -> SettingsFile | None:
    """`untrusted` says why the lab is untrusted. Nothing signs these files."""
    paths = sorted(folder.glob("[!_.]*.toml", case_sensitive=False)) if folder else []
    own = [path for path in paths if path.name.lower() == name]
    others = [path for path in paths if path.name.lower() not in _NAMES and _meant(path) == name]
    if (own or others) and untrusted:
        raise InputError(untrusted)
    if others:
        raise InputError(f"{others[0]}: rules go in {name}: rename or remove it")
    return SettingsFile.read(own[0]) if own else None


def _meant(misnamed: Path) -> str:
    return FLAGS if misnamed.stem.lower().startswith(("flag", "review")) else FAILURES


def rules_in[Rule: msgspec.Struct](
    file: SettingsFile, kind: type[Rule], connection: Connection
) -> list[Rule]:
    rules = []
    for number, table in enumerate(file.convert(file.data, _File).rule):
        table = {
            key: _cleaned(key, value) if isinstance(value, str) else value
            for key, value in file.normalised(table, f"rule[{number}]").items()
        }
        rules.append(file.convert(table, kind, f"rule[{number}]"))
        for field in ("pattern", "unless"):
            if table.get(field) and (problem := problem_with(table[field], connection)):
                raise file.error(f"rule[{number}].{field}", problem)
    return rules


def _cleaned(key: str, text: str) -> str:
    return as_typed(text.strip().lower() if key in _WORDS else text)


def problem_with(pattern: str, connection: Connection) -> str | None:
    if "\b" in pattern:
        return "within double quotes, \\b is a backspace: use single quotes"
    try:
        [(fits_all,)] = connection.execute("SELECT " + matches("''", pattern)).fetchall()
    except duckdb.Error as error:
        return f"no RE2 pattern: {complaint(error).removeprefix('Invalid Input Error: ')}"
    if fits_all:
        return "it matches even an empty line: look for a | with nothing beside it"
    return None

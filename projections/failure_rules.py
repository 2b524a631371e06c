"""Reads a lab's own failure rules."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import duckdb
import msgspec

from scoreledger.errors import InputError, did_you_mean
from scoreledger.files import SettingsFile, normalised
from scoreledger.ledger.failures.categories import BUILT_IN, Category
from scoreledger.ledger.failures.classifier import Rule, matches
from scoreledger.ledger.sql import Connection, complaint

_FILE_NAME = "failures.toml"
_MOST_RULES = 200
_WORDS = ("category", "source", "fault")


class _File(msgspec.Struct, forbid_unknown_fields=True):
    rule: Annotated[list[dict[str, Any]], msgspec.Meta(max_length=_MOST_RULES)] = []


class OwnRules(NamedTuple):
    rules: Sequence[Rule] = ()
    categories: Sequence[Category] = ()  # those that they add
    problem: str | None = None  # why the file is left out


def read_own_rules(
    folder: Path | None, connection: Connection, untrusted: str | None = None
) -> OwnRules:
    """`untrusted` says why the lab is not. Rules change what counts, and nothing signs them."""
    paths = sorted(folder.glob("[!_.]*.toml", case_sensitive=False)) if folder else []
    if paths and untrusted:
        return OwnRules(problem=untrusted)
    if others := [path for path in paths if path.name.lower() != _FILE_NAME]:
        return OwnRules(problem=f"{others[0]}: rules go in {_FILE_NAME}: rename or remove it")
    try:
        return _own_rules(SettingsFile.read(paths[0]), connection) if paths else OwnRules()
    except InputError as error:
        return OwnRules(problem=str(error))


def _own_rules(file: SettingsFile, connection: Connection) -> OwnRules:
    rules, own = _rules_in(file), dict[str, Category]()
    built_in = [category.name for category in BUILT_IN]
    for number, rule in enumerate(rules):
        at = f"rule[{number}]"
        for field, pattern in {"pattern": rule.pattern, "unless": rule.unless}.items():
            if pattern and (problem := _problem_with(pattern, connection)):
                raise file.error(f"{at}.{field}", problem)
        if rule.category in built_in:
            if rule.fault or rule.remedy:
                problem = "it is built in, with its fault and remedy: drop those, or rename it"
                raise file.error(f"{at}.category", problem)
        elif rule.fault:
            own.setdefault(rule.category, Category(rule.category, rule.fault, rule.remedy))
        elif rule.category not in own:
            fix = did_you_mean(rule.category, built_in, 'add one, such as fault = "agent"')
            raise file.error(f"{at}.category", f"a new category needs a fault: {fix}")
    return OwnRules(rules, list(own.values()))


def _problem_with(pattern: str, connection: Connection) -> str | None:
    if "\b" in pattern:
        return "within double quotes, \\b is a backspace: use single quotes"
    try:
        [(fits_all,)] = connection.execute("SELECT " + matches("''", pattern)).fetchall()
    except duckdb.Error as error:
        return f"no RE2 pattern: {complaint(error).removeprefix('Invalid Input Error: ')}"
    if fits_all:
        return "it matches even an empty line: look for a | with nothing beside it"
    return None


def _rules_in(file: SettingsFile) -> list[Rule]:
    rules = []
    for number, table in enumerate(file.convert(file.data, _File).rule):
        table = {
            key: value.strip().lower() if key in _WORDS and isinstance(value, str) else value
            for key, value in normalised(table).items()
        }
        rules.append(file.convert(table, Rule, f"rule[{number}]"))
    return rules

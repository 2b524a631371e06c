"""Rules that find markers of a failure in the `clues` table: ours, and a lab's own."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import duckdb
import msgspec

from scoreledger.ledger.errors import InputError, did_you_mean
from scoreledger.ledger.settings_file import SettingsFile, normalised
from scoreledger.projections.failures.categories import BUILT_IN, Category, Fault
from scoreledger.projections.sql import Connection, complaint, literal

# Planning the rules takes a third of a small lab's query.
NO_MARKERS = """
    SELECT '' AS episode_id, 0 AS number, '' AS category, '' AS rule, 0::BIGINT AS seq,
        0::BIGINT AS n, '' AS file, 0::BIGINT AS line, '' AS text
    LIMIT 0
"""
_FILE_NAME = "failures.toml"
_MOST_RULES = 200
_MOST_TEXT_CHARS = 400
_WORDS = ("category", "source", "fault")

type _Text = Annotated[str, msgspec.Meta(min_length=1)]


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    category: _Text
    pattern: _Text
    source: Literal["error", "verifier", "harness", "agent"] = "error"
    unless: _Text | None = None
    name: str | None = None
    fault: Fault | None = None
    remedy: str | None = None


class _File(msgspec.Struct, forbid_unknown_fields=True):
    rule: Annotated[list[dict[str, Any]], msgspec.Meta(max_length=_MOST_RULES)] = []


class OwnRules(NamedTuple):
    rules: Sequence[Rule] = ()
    categories: Sequence[Category] = ()  # those that they add
    problem: str | None = None  # why the file is left out


@cache
def built_in_rules() -> list[Rule]:
    return _rules_in(SettingsFile.read(Path(__file__).with_name("rules.toml")))


def read_own_rules(folder: Path | None, connection: Connection) -> OwnRules:
    paths = sorted(folder.glob("[!_.]*.toml", case_sensitive=False)) if folder else []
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
            if pattern and (problem := _fault_in(pattern, connection)):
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


def _fault_in(pattern: str, connection: Connection) -> str | None:
    if "\b" in pattern:
        return "within double quotes, \\b is a backspace: use single quotes"
    try:
        [(fits_all,)] = connection.execute("SELECT " + _matches("''", pattern)).fetchall()
    except duckdb.Error as error:
        return f"no RE2 pattern: {complaint(error).removeprefix('Invalid Input Error: ')}"
    return (
        "it matches even an empty line: look for a | with nothing beside it" if fits_all else None
    )


def markers_query(rules: Sequence[Rule]) -> str:
    """One pass over the clues gives each the numbers of the rules that it meets or refutes."""

    def numbers(patterns: Iterable[str | None]) -> str:
        tests = (
            f"if(source = '{rule.source}' AND {_matches('text', pattern)}, {number}, NULL)"
            for number, (rule, pattern) in enumerate(zip(rules, patterns, strict=True))
            if pattern
        )
        return f"list_distinct([{', '.join(tests)}]::INTEGER[])"

    named = (
        f"({number}, {literal(rule.category)}, {literal(rule.name or rule.pattern.strip())})"
        for number, rule in enumerate(rules)
    )
    return f"""
        WITH matched AS MATERIALIZED (
            SELECT
                * REPLACE (left(text, {_MOST_TEXT_CHARS}) AS text),
                -- Each step of a task has a verifier of its own.
                if(source = 'verifier', regexp_extract(coalesce(file, ''), '.*/'), '') AS step,
                {numbers(rule.pattern for rule in rules)} AS met,
                {numbers(rule.unless for rule in rules)} AS refuted
            FROM clues
            WHERE source IN {sorted({rule.source for rule in rules})}
        )
        SELECT episode_id, number, category, rule, seq, n, file, line, text
        FROM (SELECT *, unnest(met) AS number FROM matched)
        ANTI JOIN (SELECT episode_id, step, unnest(refuted) AS number FROM matched)
            USING (episode_id, step, number)
        JOIN (VALUES {", ".join(named)}) AS rules (number, category, rule) USING (number)
    """


def _rules_in(file: SettingsFile) -> list[Rule]:
    rules = []
    for number, table in enumerate(file.convert(file.data, _File).rule):
        table = {
            key: value.strip().lower() if key in _WORDS and isinstance(value, str) else value
            for key, value in normalised(table).items()
        }
        rules.append(file.convert(table, Rule, f"rule[{number}]"))
    return rules


def _matches(text: str, pattern: str) -> str:
    """A pattern may run over several lines, and it ignores letter case."""
    joined = "".join(map(str.strip, pattern.split("\n"))) if "\n" in pattern else pattern
    return f"regexp_matches({text}, {literal(joined)}, 'i')"

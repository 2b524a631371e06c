"""Reads a lab's own failure rules."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from scoreledger.errors import InputError, did_you_mean
from scoreledger.files import SettingsFile
from scoreledger.ledger.failures.categories import BUILT_IN, Category
from scoreledger.ledger.failures.classifier import Rule
from scoreledger.ledger.sql import Connection
from scoreledger.projections.rule_files import FAILURES, rules_file, rules_in


class OwnRules(NamedTuple):
    rules: Sequence[Rule] = ()
    categories: Sequence[Category] = ()  # those that they add
    problem: str | None = None  # why the file is left out


def read_own_rules(
    folder: Path | None, connection: Connection, untrusted: str | None = None
) -> OwnRules:
    """`untrusted` says why the lab is not. Rules change what counts, and nothing signs them."""
    try:
        file = rules_file(folder, FAILURES, untrusted)
        return _own_rules(file, connection) if file else OwnRules()
    except InputError as error:
        return OwnRules(problem=str(error))


def _own_rules(file: SettingsFile, connection: Connection) -> OwnRules:
    rules, own = rules_in(file, Rule, connection), dict[str, Category]()
    built_in = [category.name for category in BUILT_IN]
    for number, rule in enumerate(rules):
        at = f"rule[{number}]"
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

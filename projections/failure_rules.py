"""Reads a lab's own failure rules.

Each `[[rule]]` of the lab's `projections/failures.toml` has these keys:

- `category`: a built-in one, or a new one.
- `pattern`: an RE2 expression in single quotes, matched against each line in any letter case. If it
  spans several lines, they are trimmed and joined.
- `source`: which lines of the table `clues` to read. The default is `error`.
- `unless`: a pattern that cancels the rule if any of those lines matches. Each step's verifier is
  checked separately.
- `fault`: required for a new category. It is `operator`, `infrastructure`, `provider`,
  `configuration` or `agent`, and only `agent` counts against the agent.
- `remedy`: advice for a new category, which `failures` then ranks.
- `name`: what to call the rule. The default is the pattern.

The first rule that an unsuccessful episode matches decides its category, unless it was cancelled.
If that would blame an agent that was restored in part, the category is `partial_restore`. Rules
change what counts, but start no automatic retry.

If the file has a mistake, `failures` names the line and stops. Other commands warn, and ignore the
file.
"""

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
    """Ignores an `untrusted` lab's rules, since they change what counts and are not signed."""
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

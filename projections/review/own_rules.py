"""A lab's own rules for flags: patterns, which are looked for in transcripts.

Each `[[rule]]` of the lab's `projections/flags.toml` has these keys. A leaderboard ignores them.

- `kind`: what its flags are called.
- `pattern`: an RE2 expression, as in a failure rule. Each step with a matching message gets a flag.
- `role`: which messages to read. The default is `command`.
- `unless`: a message that also matches this gets no flag.
- `name`: the flags' `rule`. The default is the pattern.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from scoreledger.errors import InputError
from scoreledger.ledger.failures.classifier import matches, on_one_line
from scoreledger.ledger.sql import Connection, literal
from scoreledger.projections.rule_files import FLAGS, rules_file, rules_in
from scoreledger.projections.transcripts.messages import Role

type _Text = Annotated[str, msgspec.Meta(min_length=1)]

_NO_FINDINGS = """
    SELECT '' AS episode_id, '' AS kind, '' AS rule, 0::BIGINT AS step, '' AS evidence LIMIT 0
"""


class FlagRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kind: _Text
    pattern: _Text
    role: Role = "command"
    unless: _Text | None = None
    name: str | None = None


class OwnFlagRules(NamedTuple):
    rules: Sequence[FlagRule] = ()
    problem: str | None = None  # why the file is left out


def read_flag_rules(
    folder: Path | None, connection: Connection, untrusted: str | None
) -> OwnFlagRules:
    try:
        file = rules_file(folder, FLAGS, untrusted)
        return OwnFlagRules(rules_in(file, FlagRule, connection) if file else ())
    except InputError as error:
        return OwnFlagRules(problem=str(error))


def own_findings_query(rules: Sequence[FlagRule]) -> str:
    return " UNION ALL ".join(map(_findings_query, rules)) or _NO_FINDINGS


def excerpt(pattern: str, flags: str) -> str:
    """SQL for the first match in `text`, with some of its line."""
    wide = literal(f"[^\n]{{0,60}}(?{flags}:{pattern})[^\n]{{0,100}}")
    return f"left(trim(regexp_replace(regexp_extract(text, {wide}), '\\s+', ' ', 'g')), 200)"


def _findings_query(rule: FlagRule) -> str:
    unless = matches("text", rule.unless) if rule.unless else "false"
    pattern = on_one_line(rule.pattern)
    return f"""(
        SELECT episode_id, {literal(rule.kind)} AS kind, {literal(rule.name or pattern)} AS rule,
            step, arg_min({excerpt(pattern, "im")}, n) AS evidence
        FROM transcripts
        WHERE role = '{rule.role}' AND {matches("text", f"(?m){pattern}")} AND NOT {unless}
        GROUP BY episode_id, step
    )"""

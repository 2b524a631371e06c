"""Rules that find markers of a failure among its clues."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from scoreledger.ledger.failures.categories import Fault
from scoreledger.ledger.sql import literal

_MOST_TEXT_CHARS = 400
_REPEATS_OF_A_STALL = 3

type _Text = Annotated[str, msgspec.Meta(min_length=1)]


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """As a user writes one."""

    category: _Text
    pattern: _Text
    source: Literal["error", "verifier", "harness", "agent"] = "error"
    unless: _Text | None = None
    name: str | None = None
    fault: Fault | None = None
    remedy: str | None = None


class BuiltInRule(Rule, frozen=True):
    where: str = "true"  # SQL, on the clue's columns
    includes: tuple[str, ...] = ()  # categories whose rules' patterns it also has
    replaces: tuple[str, ...] = ()  # categories that it overrules, though they come before its own
    is_fatal: bool = False  # no agent gets past this error, however early in its output it stands


class _File(msgspec.Struct):
    rule: list[BuiltInRule]


@cache
def built_in_rules() -> list[BuiltInRule]:
    rules = msgspec.toml.decode(
        Path(__file__).with_name("rules.toml").read_bytes(), type=_File
    ).rule

    def whole(rule: BuiltInRule) -> BuiltInRule:
        included = (other.pattern for other in rules if other.category in rule.includes)
        return msgspec.structs.replace(rule, pattern="\n|".join([rule.pattern, *included]))

    return list(map(whole, rules))


def own_rule(rule: Rule) -> BuiltInRule:
    """A user's rule decides alone, so it sees no line that is in doubt."""
    return BuiltInRule(**msgspec.structs.asdict(rule), where="doubt IS NULL")


def markers_query(rules: Sequence[BuiltInRule]) -> str:
    """One pass over `clues` gives each the numbers of the rules that it meets or refutes."""

    def numbers(tests: Iterable[str | None]) -> str:
        found = (
            f"if(source = '{rule.source}' AND {test}, {number}, NULL)"
            for number, (rule, test) in enumerate(zip(rules, tests, strict=True))
            if test
        )
        return f"list_distinct([{', '.join(found)}]::INTEGER[])"

    named = (
        f"({number}, {literal(rule.category)}, {literal(rule.name or rule.pattern.strip())}, "
        f"{list(rule.replaces)}::VARCHAR[], {rule.is_fatal})"
        for number, rule in enumerate(rules)
    )
    return f"""
        WITH matched AS MATERIALIZED (
            SELECT
                * REPLACE (left(text, {_MOST_TEXT_CHARS}) AS text),
                -- Each step of a task has a verifier of its own.
                if(source = 'verifier', regexp_extract(coalesce(file, ''), '.*/'), '') AS step,
                {numbers(f"({one.where}) AND {matches('text', one.pattern)}" for one in rules)}
                    AS met,
                {numbers(one.unless and matches("text", one.unless) for one in rules)} AS refuted
            FROM clues
            WHERE source IN {sorted({rule.source for rule in rules})}
        )
        SELECT episode_id, number, category, rule, replaces, seq, n, file, line, text,
            CASE doubt
                WHEN 'earlier' THEN is_fatal
                WHEN 'stalled'
                    THEN count(*) OVER (PARTITION BY episode_id, number) >= {_REPEATS_OF_A_STALL}
                ELSE doubt IS NULL
            END AS decides
        FROM (SELECT *, unnest(met) AS number FROM matched)
        ANTI JOIN (SELECT episode_id, step, unnest(refuted) AS number FROM matched)
            USING (episode_id, step, number)
        JOIN (VALUES {", ".join(named)}) AS rules (number, category, rule, replaces, is_fatal)
            USING (number)
    """


def matches(text: str, pattern: str) -> str:
    """A pattern may run over several lines, and it ignores letter case."""
    joined = "".join(map(str.strip, pattern.split("\n"))) if "\n" in pattern else pattern
    return f"regexp_matches({text}, {literal(joined)}, 'i')"

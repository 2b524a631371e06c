"""The failure classifier, as SQL that finds markers of a failure in what a try left behind.

    endings, traces -> clues -> markers -> (with unsuccessful) decided

A clue is a line that rules may read, and a marker is a clue that a rule matches. A runner takes
these steps for one try and the tables take them for a whole log, so the two never disagree.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from scoreledger.ledger.end_causes import Cause
from scoreledger.ledger.episode_spec import Evidence
from scoreledger.ledger.failures.categories import BUILT_IN, REMEDIES_FOR_IMPORTS, Category, Fault
from scoreledger.ledger.sql import connect, literal
from scoreledger.ledger.traces import MAX_BATCH_BYTES

CLUES = Path(__file__).with_name("clues.sql").read_text("utf-8")
DECIDED = Path(__file__).with_name("decided.sql").read_text("utf-8")

_ENDING_COLUMNS = {
    "cause": "VARCHAR",
    "exception_type": "VARCHAR",
    "detail": "VARCHAR",
    "evidence": "VARCHAR",
    "tokens": "BIGINT",
    "submissions": "BIGINT",
    "has_rewards": "BOOLEAN",
    "counts_by_policy": "BOOLEAN",
    "is_observed": "BOOLEAN",
    "failed_call": "VARCHAR",
}
_TRACE_COLUMNS = {"type": "VARCHAR", "file": "VARCHAR", "line": "BIGINT", "data": "JSON"}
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


class _RulesFile(msgspec.Struct):
    rule: list[BuiltInRule]


class TryEnding(msgspec.Struct, kw_only=True):
    """A row of `endings`."""

    cause: Cause
    exception_type: str | None
    detail: str | None
    evidence: Evidence
    tokens: int | None
    submissions: int
    has_rewards: bool
    counts_by_policy: bool  # the user told Harbor that a reward after this exception is valid
    is_observed: bool = False  # its model calls went through the gateway
    failed_call: str | None = None  # what went wrong with the one that it did not get past


def classify(ending: TryEnding, first_guess: str, trace: Path) -> str:
    """The category of one try. `trace` holds the try's entries as JSON, one a line."""
    row = literal(msgspec.json.encode(ending).decode())
    one_try = "'' AS episode_id, '' AS subject, 0 AS try_number"
    longest = MAX_BATCH_BYTES + 2**16
    tables = {
        "endings": f"""
            SELECT {one_try}, 0 AS regrades, NULL::VARCHAR AS scorer_detail,
                NULL::VARCHAR AS scorer_error,
                unnest(from_json({row}, {literal(msgspec.json.encode(_ENDING_COLUMNS).decode())}))
        """,
        "traces": f"""
            SELECT '' AS subject, 0 AS try_number, 0 AS seq, row_number() OVER () AS n, *
            FROM read_ndjson(
                {literal(trace)}, columns = {_TRACE_COLUMNS}, maximum_object_size = {longest}
            )
        """,
        "categories": categories_query(),
        "clues": CLUES,
        "markers": f"FROM ({markers_query(built_in_rules())}) JOIN categories USING (category)",
        "unsuccessful": f"SELECT {one_try}, {literal(first_guess)} AS category",
    }
    with connect(is_small=True) as connection:
        for name, query in tables.items():
            connection.execute(f"CREATE {'VIEW' if name == 'clues' else 'TABLE'} {name} AS {query}")
        [(found,)] = connection.execute(f"SELECT category FROM ({DECIDED})").fetchall()
    return str(found)


def categories_query(own: Iterable[Category] = ()) -> str:
    def text(value: str | None) -> str:
        return literal(value) if value else "NULL"

    rows = (
        f"({rank}, {literal(one.name)}, '{one.fault}', {one.counts}, {text(one.remedy)}, "
        f"{text(REMEDIES_FOR_IMPORTS.get(one.name, one.remedy))})"
        for rank, one in enumerate([*BUILT_IN, *own])
    )
    columns = "rank, category, fault, counts, remedy, remedy_for_import"
    return f"FROM (VALUES {', '.join(rows)}) AS categories ({columns})"


@cache
def built_in_rules() -> list[BuiltInRule]:
    text = Path(__file__).with_name("rules.toml").read_bytes()
    rules = msgspec.toml.decode(text, type=_RulesFile).rule

    def with_included(rule: BuiltInRule) -> BuiltInRule:
        included = (other.pattern for other in rules if other.category in rule.includes)
        return msgspec.structs.replace(rule, pattern="\n|".join([rule.pattern, *included]))

    def seen_if_observed(rule: BuiltInRule) -> BuiltInRule:
        """Where the gateway saw the calls, no other text can put the blame on the provider."""
        where = f"({rule.where}) AND (kind = 'call' OR NOT is_observed)"
        is_of_calls = rule.source == "error" and rule.category in ("provider", "configuration")
        return msgspec.structs.replace(rule, where=where) if is_of_calls else rule

    return [seen_if_observed(with_included(rule)) for rule in rules]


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
    """It ignores letter case."""
    return f"regexp_matches({text}, {literal(on_one_line(pattern))}, 'i')"


def on_one_line(pattern: str) -> str:
    """A pattern may run over several lines."""
    return "".join(map(str.strip, pattern.split("\n"))) if "\n" in pattern else pattern

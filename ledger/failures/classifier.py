"""The classifier's steps as SQL, and a way to run them on a single try.

    endings, traces -> clues -> markers -> (with unsuccessful) decided

The tables run the same steps on a whole log, so a retry and a report never disagree.
"""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from scoreledger.ledger.causes import Cause
from scoreledger.ledger.failures.categories import BUILT_IN, REMEDIES_FOR_IMPORTS, Category
from scoreledger.ledger.failures.rules import built_in_rules, markers_query
from scoreledger.ledger.spec import Evidence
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
}
_TRACE_COLUMNS = {"type": "VARCHAR", "file": "VARCHAR", "line": "BIGINT", "data": "JSON"}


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


def classify(ending: TryEnding, first_guess: str, trace: Path) -> str:
    """Gives its category. `trace` holds the try's entries as JSON, one a line."""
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

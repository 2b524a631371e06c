"""The selected episodes, each marked with those that it may be pooled with."""

from scoreledger.projections.database import Database
from scoreledger.projections.report import BUDGET, GROUP, labelled
from scoreledger.projections.selection import Selection

CONTENDER = ("agent", "agent_digest", "model", "settings", "evidence", "isolation")
# What a series is named by, for a query that groups rows of `_groups`.
LABELS = ", ".join(
    f"any_value({name}) AS {name}"
    for name in (*CONTENDER, "agent_version", *BUDGET, "stream", "position", "history", "split")
)


def make_groups(database: Database, selection: Selection) -> None:
    """The temporary table `_groups`. A `grp` is a row of `report`."""
    database.rows(f"""
        CREATE OR REPLACE TEMP TABLE _groups AS
        {labelled(database, selection)}
        SELECT * EXCLUDE (detail),
            hash({", ".join(GROUP)}, split) AS grp,
            hash(task, task_digest, regraded_by) AS problem,
            hash({", ".join(CONTENDER)}, agent_version) AS contender,
            hash({", ".join(BUDGET)}) AS budget,
            fork_of IS NULL AND NOT excluded AND NOT superseded AS counts
        FROM labelled
    """)

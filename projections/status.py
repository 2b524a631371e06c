"""How far each sweep and episode has come."""

from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime

from scoreledger.ledger.fold.episodes import Episode, Status
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.sweep_membership import sweep_groups
from scoreledger.ledger.fold.sweeps import Sweep
from scoreledger.projections.database import Database
from scoreledger.projections.query_result import Rows

COUNTS: tuple[Status, ...] = ("finished", "running", "interrupted", "planned", "cancelled")


def sweep_status(state: LabState, *, is_live: bool) -> Rows:
    """A row for each plan. Its episodes have the statuses that the `episodes` table gives."""
    records, groups = [], sweep_groups(state)
    names = {id_: group.name for group in groups for id_ in group.sweeps}
    absent = {group.sweeps[-1]: group.never_begun(state) for group in groups}
    for sweep_id, sweep in state.sweeps.items():
        counts = Counter(state.episodes[id_].shown_status(is_live=is_live) for id_ in sweep.specs)
        left = [state.episodes[id_] for id_ in state.unsettled(sweep)]
        records.append(
            {
                "sweep": names[sweep_id],
                "sweep_id": sweep_id,
                "status": _status(sweep, counts, left, absent.get(sweep_id, 0)),
                "episodes": sweep.plan.episodes,
                **{str(status): counts[status] for status in COUNTS},
                "to_retry": sum(one.is_sealed and one.cancelled_at is None for one in left),
                "never_begun": absent.get(sweep_id, 0),
                "planned_at": datetime.fromtimestamp(sweep.planned_at, UTC).replace(tzinfo=None),
                "cap_usd": sweep.cap_usd,
                "cap_used_usd": sweep.cap_usd and round(sweep.spent_usd, 9),
            }
        )
    columns = ("sweep", "sweep_id", "status", "episodes", *COUNTS, "to_retry")
    return Rows.of((*columns, "never_begun", "planned_at", "cap_usd", "cap_used_usd"), records)


def episode_status(database: Database, only: Collection[str] | None) -> Rows:
    rows = database.rows("FROM episodes")
    chosen = (row for row in rows.records() if only is None or row["episode_id"] in only)
    return Rows.of(rows.columns, chosen)


def _status(sweep: Sweep, counts: Counter[Status], left: list[Episode], never_begun: int) -> str:
    if not sweep.is_planned:
        return "partly planned"
    if counts["running"]:
        return "running"
    if any(episode.cancelled_at is None for episode in left):
        return "queued" if sweep.is_detached else "paused" if sweep.pause else "interrupted"
    if left or counts["cancelled"]:
        return "cancelled"
    return "incomplete" if never_begun else "finished"

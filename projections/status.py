"""How far each sweep and episode has come."""

from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime

from scoreledger.ledger.fold.episodes import Status
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.sweeps import Sweep
from scoreledger.projections.database import Database
from scoreledger.projections.rows import Rows

COUNTS: tuple[Status, ...] = ("finished", "running", "interrupted", "planned", "cancelled")


def sweep_status(state: LabState, *, is_live: bool) -> Rows:
    records = []
    for sweep_id, sweep in state.sweeps.items():
        counts = _counts(state, sweep, is_live=is_live)
        records.append(
            {
                "sweep": sweep.plan.name,
                "sweep_id": sweep_id,
                "status": _status(sweep, counts),
                "episodes": sweep.plan.episodes,
                **{str(status): counts[status] for status in COUNTS},
                "planned_at": datetime.fromtimestamp(sweep.planned_at, UTC).replace(tzinfo=None),
            }
        )
    return Rows.of(("sweep", "sweep_id", "status", "episodes", *COUNTS, "planned_at"), records)


def episode_status(database: Database, only: Collection[str] | None) -> Rows:
    rows = database.rows("FROM episodes")
    chosen = (row for row in rows.records() if only is None or row["episode_id"] in only)
    return Rows.of(rows.columns, chosen)


def _counts(state: LabState, sweep: Sweep, *, is_live: bool) -> Counter[Status]:
    unsettled = state.unsettled(sweep)
    settled = (state.episodes[id_] for id_ in sweep.specs.keys() - unsettled)
    counts: Counter[Status] = Counter(
        "cancelled" if one.is_sealed and one.status == "cancelled" else "finished"
        for one in settled
    )
    for episode in map(state.episodes.__getitem__, unsettled):
        if episode.cancelled_at is not None:
            counts["cancelled"] += 1
        elif episode.is_sealed:
            counts["planned"] += 1  # its retry is
        else:
            is_abandoned = episode.status == "running" and not is_live
            counts["interrupted" if is_abandoned else episode.status] += 1
    return counts


def _status(sweep: Sweep, counts: Counter[Status]) -> str:
    if not sweep.is_planned:
        return "partly planned"
    if counts["running"]:
        return "running"
    if counts["planned"] or counts["interrupted"]:
        return "queued" if sweep.is_detached else "paused" if sweep.pause else "interrupted"
    return "cancelled" if counts["cancelled"] else "finished"

"""How far each sweep and episode has come."""

from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from scoreledger.ledger.fold.episodes import Status
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.sweep_membership import SweepGroup, sweep_groups
from scoreledger.ledger.fold.sweeps import Standing, Sweep
from scoreledger.projections.query_result import Rows

if TYPE_CHECKING:
    from scoreledger.projections.database import Database

COUNTS: tuple[Status, ...] = ("finished", "running", "interrupted", "planned", "cancelled")


def sweep_status(state: LabState, *, is_live: bool) -> Rows:
    """A row for each plan. Its episodes have the statuses that the `episodes` table gives."""
    records, groups = [], sweep_groups(state)
    names = {id_: group.name for group in groups for id_ in group.sweeps}
    shown = [_current_plans(state, group) for group in groups]
    current = {id_ for plans in shown for id_ in plans}
    absent = {plans[-1]: one.never_begun(state) for plans, one in zip(shown, groups, strict=True)}
    for sweep_id, sweep in state.sweeps.items():
        counts = Counter[Status]()
        for one, count in sweep.standings.items():
            counts[one.status if is_live else one.status_if_not_live] += count
        left = [one for one in sweep.standings if not (one.is_settled or sweep.is_sealed)]
        to_retry = (one for one in left if one.is_sealed and not one.is_cancelled)
        records.append(
            {
                "sweep": names[sweep_id],
                "sweep_id": sweep_id,
                "status": _status(sweep, counts, left, absent.get(sweep_id, 0)),
                "episodes": sweep.plan.episodes,
                **{str(status): counts[status] for status in COUNTS},
                "to_retry": sum(sweep.standings[one] for one in to_retry),
                "never_begun": absent.get(sweep_id, 0),
                "planned_at": datetime.fromtimestamp(sweep.planned_at, UTC).replace(tzinfo=None),
                "cap_usd": sweep.cap_usd,
                "cap_used_usd": sweep.cap_usd and round(sweep.spent_usd, 9),
                "is_current": sweep_id in current,
            }
        )
    columns = ("sweep", "sweep_id", "status", "episodes", *COUNTS, "to_retry")
    rest = ("never_begun", "planned_at", "cap_usd", "cap_used_usd", "is_current")
    return Rows.of((*columns, *rest), records)


def _current_plans(state: LabState, group: SweepGroup) -> list[str]:
    """Without those that have nothing to run and no episode of their own, as after a retry."""
    if len(group.sweeps) == 1:
        return group.sweeps
    own = {id_: state.sweeps[id_].specs.keys() - group.superseded for id_ in group.sweeps}
    kept, listed = set[str](), set[str]()
    # The largest first, and of equal ones the latest.
    for id_ in sorted(group.sweeps, key=lambda id_: len(own[id_]))[::-1]:
        sweep = state.sweeps[id_]
        has_work = not sweep.is_imported and (state.unsettled(sweep) or not sweep.is_planned)
        if has_work or not kept or not own[id_] <= listed:
            kept.add(id_)
            listed |= own[id_]
    return [id_ for id_ in group.sweeps if id_ in kept]


def episode_status(database: "Database", only: Collection[str] | None) -> Rows:
    rows = database.rows("FROM episodes")
    chosen = (row for row in rows.records() if only is None or row["episode_id"] in only)
    return Rows.of(rows.columns, chosen)


def _status(sweep: Sweep, counts: Counter[Status], left: list[Standing], never_begun: int) -> str:
    if not sweep.is_planned:
        return "partly planned"
    if counts["running"]:
        return "running"
    if not all(one.is_cancelled for one in left):
        return "queued" if sweep.is_detached else "paused" if sweep.pause else "interrupted"
    if left or counts["cancelled"]:
        return "cancelled"
    return "incomplete" if never_begun else "finished"

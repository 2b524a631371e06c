"""`status`: how far each sweep or episode of a lab or a bundle has come."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from scoreledger.api.open_tables import open_database, select
from scoreledger.lab.cache import saved_position
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import Source, replay_lab
from scoreledger.ledger.replay_state import ReplayState
from scoreledger.projections.query_result import Rows
from scoreledger.projections.status import episode_status, sweep_status
from scoreledger.runner.concurrency import run_blocking


@dataclass(frozen=True)
class Status:
    """A row for each sweep, or for each episode."""

    rows: Rows
    of: Literal["sweeps", "episodes"]


def status(lab: str, sweep: str | None, *, episodes: bool, warn: Callable[[str], None]) -> Status:
    """Lists episodes if asked to, for one sweep, and for a bundle that holds a part of its lab."""
    place, of_sweeps = Source.at(lab).place, sweep is None and not episodes
    if of_sweeps and isinstance(place, LabFolder) and (start := saved_position(place)):
        return Status(run_blocking(_sweeps_without_tables(place, start)), "sweeps")
    database = open_database(lab, warn=warn)  # it also saves a large lab's position
    if of_sweeps and database.state.held is None:
        return Status(sweep_status(database.state, is_live=database.is_live), "sweeps")
    return Status(episode_status(database, select(database, sweep).episodes), "episodes")


async def _sweeps_without_tables(lab: LabFolder, start: ReplayState) -> Rows:
    async with replay_lab(lab, start=start) as replay:
        return sweep_status(replay.state, is_live=replay.is_live)

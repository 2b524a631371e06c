"""`status`: how far each sweep or episode has come, and who works on a lab at a URL."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from scoreledger.api.tables import Warn, open_database, select
from scoreledger.errors import StoreError
from scoreledger.judge.protocol import ClusterStatus, WorkerState
from scoreledger.lab.location import shared_lab
from scoreledger.projections.rows import Rows

_NO_JUDGE = "no judge answers, so nothing can run: start one with `scoreledger serve`"
_WORKER_COLUMNS = ("worker", "status", "slots", "running", "finished", "labels", "problem")


@dataclass(frozen=True)
class Status:
    """A row for each sweep, or for each episode."""

    rows: Rows
    of: Literal["sweeps", "episodes"]


@dataclass(frozen=True)
class Cluster:
    """The judges and workers of a lab at a URL."""

    judges: int
    workers: Rows
    warnings: list[str]  # of episodes that no worker can take


class NoJudgeError(StoreError):
    pass


def status(
    lab: str, sweep: str | None = None, *, episodes: bool = False, warn: Warn | None = None
) -> Status:
    """Lists episodes if asked to, for one sweep, and for a bundle that holds a part of its lab."""
    from scoreledger.projections.status import episode_status, sweep_status

    database = open_database(lab, warn=warn)
    if sweep is None and not episodes and database.state.held is None:
        return Status(sweep_status(database.state, is_live=database.is_live), "sweeps")
    return Status(episode_status(database, select(database, sweep).episodes), "episodes")


def cluster(lab: str) -> Cluster:
    """Asks a judge of the lab. Raises NoJudgeError if none answers soon."""
    from scoreledger.runner.lab_session import cluster_status

    if (reply := cluster_status(shared_lab(lab, "--workers"))) is None:
        raise NoJudgeError(_NO_JUDGE)
    workers = Rows(_WORKER_COLUMNS, list(map(_worker_row, reply.workers)))
    return Cluster(len(reply.judges), workers, unmet_need_warnings(reply.needs, reply))


def unmet_need_warnings(
    needs: Collection[tuple[str, ...]], reply: ClusterStatus | None
) -> list[str]:
    """Why episodes that need these sets of labels would wait. `reply` is None with no judge."""
    from scoreledger.runner.workers.detach import unmet_needs

    if reply is None:
        return [_NO_JUDGE]
    warnings = []
    for labels in unmet_needs(needs, reply):
        having = f" that has {' and '.join(labels)}" if labels else ""
        flags = "".join(f" --label {one}" for one in labels if one not in ("docker", "bubblewrap"))
        warnings.append(f"episodes wait for a worker{having}: start `scoreledger worker{flags}`")
    return warnings


def _worker_row(one: WorkerState) -> tuple[object, ...]:
    state = "idle" if one.status == "working" and not one.running else one.status
    return one.name, state, one.slots, one.running, one.finished, list(one.labels), one.problem

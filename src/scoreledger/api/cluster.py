"""A lab at a URL: leaves sweeps to its workers, and asks which judges and workers it has."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from scoreledger.errors import StoreError
from scoreledger.judge.protocol import ClusterStatus, WorkerState
from scoreledger.lab.location import RemoteLab, shared_lab
from scoreledger.lab.reader import replay_lab
from scoreledger.ledger.fold.lookup import find_sweeps
from scoreledger.projections.query_result import Rows
from scoreledger.runner.lab_session import cluster_status, open_session, services_for
from scoreledger.runner.planning.from_log import episodes_left
from scoreledger.runner.planning.log_plan import log_cap, log_plan
from scoreledger.runner.planning.plan import Plan
from scoreledger.runner.workers.queue_sweep import detach, parse_labels, unmet_needs

_NO_JUDGE = "no judge answers, so nothing can run: start one with `scoreledger serve`"
_WORKER_COLUMNS = ("worker", "status", "slots", "running", "finished", "labels", "problem")


@dataclass(frozen=True)
class DetachedSweep:
    """A sweep that the workers now have. Of its `episodes`, `queued` were still to be run."""

    sweep: str
    sweep_id: str
    episodes: int
    queued: int
    concurrent: int | None  # None leaves it to the workers' slots
    needs: set[tuple[str, ...]]  # each set of labels that some episode needs its worker to have


@dataclass(frozen=True)
class Cluster:
    """The judges and workers of a lab at a URL."""

    judges: int
    workers: Rows
    warnings: list[str]  # of episodes that no worker can take


class NoJudgeError(StoreError):
    pass


async def detach_plan(lab: RemoteLab, plan: Plan, labels: Iterable[str] | None) -> DetachedSweep:
    wanted, concurrent = parse_labels(labels), plan.stated_concurrency
    with services_for(lab):
        async with open_session(lab) as session:
            plan = await log_plan(session, plan)
            await log_cap(session, plan.id, plan.cap_usd)
            specs = [episode.spec for episode in plan.episodes]
            queued, needs = await detach(
                session, plan.id, specs, wanted, concurrent, revive_cancelled=True
            )
    return DetachedSweep(plan.header.name, plan.id, len(specs), queued, concurrent, needs)


async def detach_unfinished(
    lab: RemoteLab,
    name: str | None,
    labels: Iterable[str] | None,
    concurrent: int | None,
    cap_usd: float | None = None,
) -> list[DetachedSweep]:
    """Queues the named sweep, even if it was cancelled, or else all that are not yet queued.

    Labels, a concurrency and a cap that are not given stay as they were.
    """
    given, is_named, detached = parse_labels(labels), name is not None, []
    with services_for(lab):
        async with open_session(lab) as session:
            async with replay_lab(lab) as replay:
                state = replay.state
            for sweep_id in state.sweeps if name is None else find_sweeps(state, name):
                sweep = state.sweeps[sweep_id]
                is_left = sweep.is_planned and episodes_left(state, sweep, with_cancelled=is_named)
                if not is_left or (sweep.is_detached and not is_named):
                    continue
                earlier, specs = sweep.detachment, sweep.specs.values()
                wanted = given or (earlier.labels if earlier else ())
                most = concurrent or (earlier.concurrency if earlier else None)
                await log_cap(session, sweep_id, cap_usd)
                queued, needs = await detach(
                    session, sweep_id, specs, wanted, most, revive_cancelled=is_named
                )
                detached.append(
                    DetachedSweep(sweep.plan.name, sweep_id, len(specs), queued, most, needs)
                )
    return detached


def why_waiting(lab: RemoteLab, sweeps: Iterable[DetachedSweep]) -> list[str]:
    """A warning for each kind of worker that their episodes need, and that is not there."""
    needs = {labels for sweep in sweeps if sweep.queued for labels in sweep.needs}
    if not needs:
        return []
    return _unmet_need_warnings(needs, cluster_status(lab))


def ask_cluster(lab: str) -> Cluster:
    """Asks a judge of the lab. Raises NoJudgeError if none answers soon."""
    if (reply := cluster_status(shared_lab(lab, "--workers"))) is None:
        raise NoJudgeError(_NO_JUDGE)
    workers = Rows(_WORKER_COLUMNS, list(map(_worker_row, reply.workers)))
    return Cluster(len(reply.judges), workers, _unmet_need_warnings(reply.needs, reply))


def _unmet_need_warnings(
    needs: Collection[tuple[str, ...]], reply: ClusterStatus | None
) -> list[str]:
    """Why episodes that need these sets of labels would wait. `reply` is None with no judge."""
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

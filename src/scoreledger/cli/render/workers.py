"""Prints the workers of a lab at a URL, and warns where episodes wait for one."""

from collections.abc import Collection

from scoreledger.cli.options import Format
from scoreledger.cli.render.formats import show, show_heading, without_empty_columns
from scoreledger.cli.render.output import say
from scoreledger.errors import StoreError
from scoreledger.judge import protocol as p
from scoreledger.lab.location import RemoteLab
from scoreledger.projections.rows import Rows
from scoreledger.runner.lab_session import staff_of
from scoreledger.runner.workers.detach import unmet
from scoreledger.text import counted

_NO_JUDGE = "no judge answers, so nothing can run: start one with `scoreledger serve`"
_COLUMNS = ("worker", "status", "slots", "running", "finished", "labels", "problem")
_MOST_BESIDE_SWEEPS = 20


def show_workers(lab: RemoteLab, output: Format) -> None:
    if (staff := staff_of(lab)) is None:
        raise StoreError(_NO_JUDGE)
    _show(staff.workers, output)
    warn_of_unmet_needs(staff.needs, staff)


def show_staff(lab: RemoteLab, output: Format) -> None:
    """Below another table."""
    if staff := staff_of(lab):
        workers = sorted(staff.workers, key=lambda one: one.problem is None)
        title = f"{counted(len(staff.judges), 'judge')}, {counted(len(workers), 'worker')}"
        more = " (--workers lists all)" if len(workers) > _MOST_BESIDE_SWEEPS else ""
        show_heading(title + more, output)
        if workers:
            _show(workers[:_MOST_BESIDE_SWEEPS], output)
    warn_of_unmet_needs(staff.needs if staff else (), staff)


def warn_of_unmet_needs(needs: Collection[tuple[str, ...]], staff: p.ClusterStatus | None) -> None:
    if staff is None:
        say(f"warning: {_NO_JUDGE}")
        return
    for labels in unmet(needs, staff):
        having = f" that has {' and '.join(labels)}" if labels else ""
        flags = "".join(f" --label {one}" for one in labels if one not in ("docker", "bubblewrap"))
        say(f"warning: episodes wait for a worker{having}: start `scoreledger worker{flags}`")


def _status(worker: p.WorkerState) -> str:
    return "idle" if worker.status == "working" and not worker.running else worker.status


def _show(workers: list[p.WorkerState], output: Format) -> None:
    def rows(labels: list[object]) -> Rows:
        values = [
            (one.name, _status(one), one.slots, one.running, one.finished, own, one.problem)
            for one, own in zip(workers, labels, strict=True)
        ]
        return Rows(_COLUMNS, values)

    plain = without_empty_columns(rows([", ".join(one.labels) for one in workers]))
    show(rows([list(one.labels) for one in workers]), output, for_people=plain)

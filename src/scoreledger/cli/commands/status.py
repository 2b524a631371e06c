"""The command that shows how far each sweep or episode has come."""

from typing import TYPE_CHECKING, Annotated

import typer

from scoreledger import text
from scoreledger.cli import options as o
from scoreledger.cli.options import Format
from scoreledger.cli.render.formats import (
    is_for_people,
    show,
    show_heading,
    without_empty_columns,
)
from scoreledger.cli.render.output import warn
from scoreledger.projections.rows import Rows

if TYPE_CHECKING:
    from scoreledger.api.status import Cluster

_MOST_WORKERS_UNDER_SWEEPS = 20


def status(
    name: Annotated[
        str | None, typer.Argument(metavar="[SWEEP]", help="List this sweep's episodes.")
    ] = None,
    episodes: Annotated[bool, typer.Option("--episodes", help="List all episodes.")] = False,
    workers: Annotated[
        bool, typer.Option("--workers", help="List the workers of a lab at a URL.")
    ] = False,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Show how far each sweep or episode has come.

    Examples:
      scoreledger status
      scoreledger status nightly --format json
    """
    from scoreledger.api import status as api
    from scoreledger.cli.render.results import episodes_layout, sweeps_layout

    if workers:
        cluster = api.cluster(lab)
        _show_workers(cluster.workers, output)
        for warning in cluster.warnings:
            warn(warning)
        return
    found = api.status(lab, name, episodes=episodes, warn=warn)
    layout = sweeps_layout if found.of == "sweeps" else episodes_layout
    show(found.rows, output, for_people=layout(found.rows))
    if found.of == "sweeps" and "://" in lab and is_for_people(output):
        try:
            _show_cluster(api.cluster(lab), output)
        except api.NoJudgeError as error:
            warn(str(error))


def _show_cluster(cluster: "Cluster", output: Format) -> None:
    """Under the sweeps. Workers that have a problem come first."""
    workers = sorted(cluster.workers.records(), key=lambda one: one["problem"] is None)
    title = f"{text.counted(cluster.judges, 'judge')}, {text.counted(len(workers), 'worker')}"
    more = " (--workers lists all)" if len(workers) > _MOST_WORKERS_UNDER_SWEEPS else ""
    show_heading(title + more, output)
    if workers:
        _show_workers(
            Rows.of(cluster.workers.columns, workers[:_MOST_WORKERS_UNDER_SWEEPS]), output
        )
    for warning in cluster.warnings:
        warn(warning)


def _show_workers(workers: Rows, output: Format) -> None:
    plain = (one | {"labels": ", ".join(one["labels"])} for one in workers.records())
    show(workers, output, for_people=without_empty_columns(Rows.of(workers.columns, plain)))

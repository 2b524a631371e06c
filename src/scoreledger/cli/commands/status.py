"""The command that shows how far each sweep or episode has come."""

from typing import Annotated

import typer

from scoreledger.cli import options as o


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
    from scoreledger.api.tables import open_database
    from scoreledger.cli.render.formats import is_for_people, show
    from scoreledger.cli.render.results import episodes_layout, sweeps_layout
    from scoreledger.lab.location import RemoteLab, shared_lab
    from scoreledger.ledger.fold.lookup import episodes_of_sweeps, find_sweeps
    from scoreledger.projections.status import episode_status, sweep_status

    if workers:
        from scoreledger.cli.render.workers import show_workers

        show_workers(shared_lab(lab, "--workers"), output)
        return
    database = open_database(lab)
    if name is None and not episodes and database.state.held is None:
        rows = sweep_status(database.state, is_live=database.is_live)
        show(rows, output, for_people=sweeps_layout(rows))
        if "://" in lab and is_for_people(output):
            from scoreledger.cli.render.workers import show_staff

            show_staff(RemoteLab.of(lab), output)
        return
    plans = None if name is None else find_sweeps(database.state, name)
    only = None if plans is None else episodes_of_sweeps(database.state, plans)
    rows = episode_status(database, only)
    show(rows, output, for_people=episodes_layout(rows))

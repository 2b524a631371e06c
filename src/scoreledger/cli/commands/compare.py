from typing import Annotated

import typer

from scoreledger.api.tables import open_database
from scoreledger.cli import options as o
from scoreledger.cli.commands.report import _SIDE
from scoreledger.cli.render.output import say


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help=_SIDE)],
    b: Annotated[str, typer.Argument(metavar="B", help="Likewise.")],
    tasks: Annotated[bool, typer.Option("--tasks", help="A row for each task.")] = False,
    fair: Annotated[
        bool,
        typer.Option(
            "--fair/--as-harbor",
            help="Leave out failures that were not the agent's fault, or count as Harbor does.",
        ),
    ] = True,
    reward: o.Reward = None,
    as_of: o.AsOf = None,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Compare B with A, paired by task.

    Examples:
      scoreledger compare last-week last-night
      scoreledger compare nightly,agent=codex nightly,agent=steady --tasks
    """
    from scoreledger.cli.render.formats import show
    from scoreledger.cli.render.results import comparison_layout
    from scoreledger.projections import comparison

    found = comparison.compare(open_database(lab, as_of, reward=reward), a, b, as_harbor=not fair)
    if tasks:
        show(found.by_task, output)
    else:
        show(found.summary, output, for_people=comparison_layout(found.summary))
    for warning in found.warnings:
        say(f"note: {warning}")

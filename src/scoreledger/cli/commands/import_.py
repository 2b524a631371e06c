"""The command that brings results into a lab, or restores a backup."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say, warn
from scoreledger.text import printable

_PATH_HELP = "A Harbor job or trial, a tide store, a folder of those, a lab, or its whole bundle."


def import_(
    context: typer.Context,
    path: Annotated[Path, typer.Argument(metavar="PATH", help=_PATH_HELP)],
    trusted: o.Key = None,
    published: o.Checkpoint = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Bring in Harbor's or tide's results, or restore a backup.

    Importing the same results again adds only what is new. A backup or a lab is copied to a new
    --lab, without what was redacted.

    Examples:
      scoreledger import jobs/last-night
      scoreledger import backup.zip --lab restored
    """
    from scoreledger.api.import_results import import_results
    from scoreledger.lab.location import lab_at

    result = import_results(
        lab_at(lab),
        path,
        key=trusted,
        checkpoint=published,
        progress=lambda line: print(printable(line), flush=True),
        warn=warn,
    )
    if result.restored:
        for line in result.summary:
            say(line)
        return
    origin = context.get_parameter_source("lab")
    option = f" --lab {shlex.quote(lab)}" if origin and origin.name == "COMMANDLINE" else ""
    say(f"see the scores:  scoreledger report{option}")
    say(f"and what failed: scoreledger failures{option}")

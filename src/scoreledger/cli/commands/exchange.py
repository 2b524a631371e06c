"""The commands that exchange results: export and import."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say, warn
from scoreledger.text import printable

_PATH_HELP = (
    "A Harbor job or trial, an Inspect log, a Terminal-Bench run, a tide store, or a folder, zip "
    "or tar.gz of those. Or a lab, or its whole bundle."
)


class Target(StrEnum):
    BUNDLE = "bundle"
    HARBOR = "harbor"
    PARQUET = "parquet"
    CSV = "csv"


def export(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="PATH", help="Where to write.")],
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SWEEP or EPISODE]...", help="By default, the whole lab."),
    ] = None,
    to: Annotated[
        Target, typer.Option(case_sensitive=False, help="What to write.")
    ] = Target.BUNDLE,
    reveal: Annotated[
        bool, typer.Option("--reveal", help="Include hidden data, and log that it is revealed.")
    ] = False,
    backup: Annotated[
        bool, typer.Option("--backup", help="The whole lab with its hidden data. Keep it private.")
    ] = False,
    projection: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Put this SQL projection in the bundle. Repeatable."),
    ] = None,
    allow: o.Allow = None,
    reward: o.Reward = None,
    as_of: o.AsOf = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Write a bundle to audit, Harbor jobs, or the tables.

    If it finds a secret, it writes nothing and exits with 1. A bundle is searched whole, and tables
    and reports without tasks and work folders.

    A SWEEP brings all other attempts at the same things. An EPISODE does not, and `verify` names
    those that it leaves out. A fork or a stream's step brings what it builds on. Without the lab's
    key, a partial bundle ends at the last logged checkpoint.

    With hidden files, a bundle also withholds the scorer's tracebacks and diagnostics, and the
    final scorer's reason. --reveal includes them once no episode is left to run on them. `verify`
    names any episode that ran on them after a reveal.

    Only a backup may overwrite a backup. A copy of an idle lab's folder is a backup too.

    Examples:
      scoreledger export --output scores.zip --projection cost_per_success
      scoreledger export --backup --output backup.zip
      scoreledger export --to parquet --output tables
    """
    from scoreledger.api import export as api

    result = api.export(
        lab,
        output,
        names or (),
        to=to,
        reveal=reveal,
        backup=backup,
        projections=projection or (),
        allow=allow or (),
        reward=reward,
        as_of=as_of,
        warn=warn,
    )
    for line in result.summary:
        say(line)


def import_(
    context: typer.Context,
    path: Annotated[Path, typer.Argument(metavar="PATH", help=_PATH_HELP)],
    trusted: o.Key = None,
    published: o.Checkpoint = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Import results of Harbor, Inspect and others, or restore a backup.

    Importing the same results again adds only what is new. A backup or a lab is copied to a new
    --lab, without what was redacted, and its unfinished episodes can resume there.

    Examples:
      scoreledger import jobs/last-night
      scoreledger import logs/baseline.eval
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

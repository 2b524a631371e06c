"""The command that writes a bundle, Harbor jobs or the tables."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say, warn


class Target(StrEnum):
    BUNDLE = "bundle"
    HARBOR = "harbor"
    PARQUET = "parquet"
    CSV = "csv"


def export(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="PATH", help="Where to.")],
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
        bool, typer.Option("--backup", help="The whole lab with its hidden data, to keep private.")
    ] = False,
    allow: o.Allow = None,
    reward: o.Reward = None,
    as_of: o.AsOf = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Write a bundle to audit, Harbor jobs, or the tables. It stops at a secret.

    Examples:
      scoreledger export --output scores.zip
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
        allow=allow or (),
        reward=reward,
        as_of=as_of,
        warn=warn,
    )
    for line in result.summary:
        say(line)

"""The command that writes a bundle, Harbor jobs or the tables."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say, warn
from scoreledger.text import counted, listed

if TYPE_CHECKING:
    from scoreledger.api.export import ExportedBundle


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
    match result:
        case api.ExportedTables():
            say(f"wrote {counted(len(result.tables), 'table')} to {output}")
        case api.ExportedJobs():
            written = f"{counted(result.episodes, 'trial')} in {counted(result.jobs, 'job')}"
            say(f"wrote {written}; see them with: harbor view {shlex.quote(str(output))}")
        case api.ExportedBundle():
            size = f"{output.stat().st_size / 1e6:,.2f} MB"
            say(f"wrote {counted(result.episodes, 'episode')} to {output} ({size})")
            if backup:
                _say_what_a_backup_lacks(lab)
            else:
                _say_what_readers_get(result)


def _say_what_a_backup_lacks(lab: str) -> None:
    from scoreledger.lab.location import RemoteLab, lab_at

    folder = lab_at(lab)
    key = "a judge's judge.key" if isinstance(folder, RemoteLab) else folder.private_key
    say(f"it holds hidden data, but not the private key: keep {key} safe too")


def _say_what_readers_get(bundle: "ExportedBundle") -> None:
    from scoreledger.api.verify import short_ids

    if bundle.withholds_hidden_data:
        say("hidden data is withheld, so scores that rest on it cannot be recomputed: see --reveal")
    if bundle.left_out:
        attempts = counted(len(bundle.left_out), "other attempt")
        warn(f"it leaves out {attempts} ({short_ids(bundle.left_out)}), and `verify` will say so")
    if bundle.related_sweeps:
        say(
            "it also shows attempts at the same thing, with their tags and their sweeps' names, "
            f"from: {listed(bundle.related_sweeps)}"
        )
    if bundle.format_1_sweeps:
        say(
            "plans that an earlier release logged cannot be withheld, so it also shows the "
            f"tasks, agents and tags of these sweeps: {listed(bundle.format_1_sweeps)}"
        )
    command = f"scoreledger audit {shlex.quote(str(bundle.path))} --key {bundle.key}"
    say(f"anyone can check it with: {command}")

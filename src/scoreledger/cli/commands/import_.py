"""The command that brings results into a lab, or restores a backup."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say, warn
from scoreledger.text import counted, printable

if TYPE_CHECKING:
    from scoreledger.api.import_results import ImportedJob, RestoredLab
    from scoreledger.lab.folder import LabFolder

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

    folder = lab_at(lab)
    result = import_results(
        folder, path, key=trusted, checkpoint=published, progress=_print_job, warn=warn
    )
    if result.restored:
        _say_restored(result.restored, result.episodes, path, folder)
        return
    origin = context.get_parameter_source("lab")
    option = f" --lab {shlex.quote(lab)}" if origin and origin.name == "COMMANDLINE" else ""
    say(f"see the scores:  scoreledger report{option}")
    say(f"and what failed: scoreledger failures{option}")


def _print_job(job: "ImportedJob") -> None:
    others = {
        "already there": job.already_there,
        "interrupted": job.interrupted,
        "held twice": job.duplicates,
    }
    parts = [f"{job.imported:,} imported"]
    parts += [f"{count:,} {what}" for what, count in others.items() if count]
    if job.missing:
        parts.append(f"no folder for {job.missing:,} of {counted(job.planned, 'planned trial')}")
    if job.recorded_by_plugin:
        parts.append("since the Harbor plugin has recorded it in this lab")
    for line in (f"{job.name}: {', '.join(parts)}", *(f"  {note}" for note in job.notes)):
        print(printable(line), flush=True)


def _say_restored(restored: "RestoredLab", episodes: int, path: Path, lab: "LabFolder") -> None:
    from scoreledger.lab.location import RemoteLab

    sizes = f"{counted(restored.events, 'event')} of {counted(episodes, 'episode')}"
    gone = (
        f", without {counted(restored.redacted, 'redacted payload')}" if restored.redacted else ""
    )
    say(f"verified {sizes} and stored them in {lab.location}{gone}")
    if restored.lacks_hidden_data:
        say("it lacks the hidden data, which the bundle withholds")
    if isinstance(lab, RemoteLab):
        say("it can be read now; to add to it, put its judge.key in the --home of `serve`")
    elif lab.private_key.exists():
        say(f"the key came along: delete {path}, since two labs that grow under one key are a fork")
    else:
        say(f"it can be read now; to add to it, put the lab's private key at {lab.private_key}")

"""The command that brings results into a lab."""

import os
from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.commands.prove import Checkpoint, Key
from scoreledger.cli.render.output import say
from scoreledger.errors import InputError
from scoreledger.text import counted

_PATH_HELP = "A Harbor job or trial, a tide store, a folder of those, a lab, or its whole bundle."


def import_(
    context: typer.Context,
    path: Annotated[Path, typer.Argument(metavar="PATH", help=_PATH_HELP)],
    trusted: Key = None,
    published: Checkpoint = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Bring in Harbor's or tide's results, or restore a backup.

    Importing the same results again adds only what is new. A backup or a lab is copied to a new
    --lab, without what was redacted.

    Examples:
      scoreledger import jobs/last-night
      scoreledger import backup.zip --lab restored
    """
    from scoreledger.runner.exchange.discovery import TIDE_STORE, is_ours

    path = Path(os.path.expanduser(path))
    if not os.path.exists(path) and path.suffix.lower() != ".zip":
        raise InputError(f"there is nothing at {path}: name a job, a store, a lab or a bundle")
    if os.path.isfile(path / TIDE_STORE) and os.path.realpath(path) == os.path.realpath(lab):
        path /= TIDE_STORE  # both tools keep their results in runs/cli
    if is_ours(path):
        _restore(path, trusted, published, lab)
        return
    if trusted or published:
        raise InputError("only a lab or a bundle is signed: leave out --key and --checkpoint")
    from scoreledger.cli.foreign_results import import_results

    origin = context.get_parameter_source("lab")
    import_results(path, lab, names_lab=origin is not None and origin.name == "COMMANDLINE")


def _restore(path: Path, trusted: str | None, published: Path | None, lab: str) -> None:
    import asyncio

    from scoreledger.api.verify import open_source
    from scoreledger.lab.location import RemoteLab, lab_at
    from scoreledger.lab.restore import restore_lab

    source, target = open_source(path, trusted, published), lab_at(lab)
    found = asyncio.run(restore_lab(source, target))
    state = found.replay.state
    sizes = f"{counted(found.replay.events, 'event')} of {counted(len(state.episodes), 'episode')}"
    gone = f", without {counted(len(state.redacted), 'redacted payload')}" if state.redacted else ""
    say(f"verified {sizes} and stored them in {target.location}{gone}")
    if found.walked.withheld:
        say("it lacks the hidden data, which the bundle withholds")
    if isinstance(target, RemoteLab):
        say("it can be read now; to add to it, put its judge.key in the --home of `serve`")
    elif target.private_key.exists():
        say(f"the key came along: delete {path}, since two labs that grow under one key are a fork")
    else:
        say(f"it can be read now; to add to it, put the lab's private key at {target.private_key}")

"""The command that brings results into a lab."""

from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.proving import Checkpoint, Key
from scoreledger.cli.text import counted, say


def import_(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A whole lab's bundle, or a lab.")],
    trusted: Key = None,
    published: Checkpoint = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Restore a backup as a new --lab, or copy a lab without what was redacted."""
    import asyncio

    from scoreledger.cli.trust import open_source
    from scoreledger.ledger.host.folder import LabFolder
    from scoreledger.ledger.host.restoring import restore_lab

    source, target = open_source(path, trusted, published), LabFolder.at(lab)
    found = asyncio.run(restore_lab(source, target))
    state = found.replay.state
    sizes = f"{counted(found.replay.events, 'event')} of {counted(len(state.episodes), 'episode')}"
    gone = f", without {counted(len(state.redacted), 'redacted payload')}" if state.redacted else ""
    say(f"verified {sizes} and stored them in {target.root}{gone}")
    if found.walked.withheld:
        say("it lacks the hidden data, which the bundle withholds")
    if target.private_key.exists():
        say(f"the key came along: delete {path}, since two labs that grow under one key are a fork")
    else:
        say(f"it can be read now; to add to it, put the lab's private key at {target.private_key}")

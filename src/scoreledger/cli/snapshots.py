"""Commands that write out and compare snapshots."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.text import counted, say
from scoreledger.ledger.errors import InputError

if TYPE_CHECKING:
    from scoreledger.ledger.fold.lab import LabState
    from scoreledger.ledger.trees.comparison import Change


class Part(StrEnum):
    WORK = "work"
    STATE = "state"


_HELP = "An episode's id or STREAM:POSITION, for its last snapshot. Add @N for another."
PartOption = Annotated[
    Part | None,
    typer.Option("--folder", help="By default a stream's state, and otherwise the work folder."),
]


def write(
    snapshot: Annotated[str, typer.Argument(metavar="SNAPSHOT", help=_HELP)],
    destination: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    part: PartOption = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Write a snapshot's files into a folder."""
    import asyncio
    import os

    from scoreledger.ledger.source import Source
    from scoreledger.ledger.trees.restore import restore_tree

    if os.path.lexists(destination) and not (destination.is_dir() and not os.listdir(destination)):
        raise InputError(f"{destination} is not a new or empty folder: name one that is")

    async def restore() -> None:
        async with Source.at(lab).replay() as replay:
            tree = _tree(replay.state, snapshot, part)
            try:
                gone = await restore_tree(
                    tree, replay.blobs.get, destination, replay.state.redacted
                )
            except OSError as error:
                raise InputError(f"cannot write to {destination}: {error.strerror}") from error
        for path in gone:
            say(f"left out {path}, which was redacted")

    asyncio.run(restore())
    files = sum(len(names) for _, _, names in os.walk(destination))
    say(f"wrote {counted(files, 'file')} to {destination}")


def diff(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help=_HELP)],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="Likewise.")],
    part: PartOption = None,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """List the files that differ between two snapshots."""
    import asyncio

    from scoreledger.cli.formats import show
    from scoreledger.ledger.source import Source
    from scoreledger.ledger.trees.comparison import Change, changes
    from scoreledger.ledger.trees.manifest import read_manifest
    from scoreledger.projections.rows import Rows

    async def compare() -> "list[Change]":
        async with Source.at(lab).replay() as replay:
            old = await read_manifest(_tree(replay.state, before, part), replay.blobs.get)
            new = await read_manifest(_tree(replay.state, after, part), replay.blobs.get)
            return list(changes(old, new))

    found = asyncio.run(compare())
    if not found and output == o.Format.TABLE:
        print("no differences")
    else:
        show(Rows(Change._fields, found), output)


def _tree(state: "LabState", given: str, part: Part | None) -> str | None:
    from scoreledger.ledger.fold.lookup import find_episode, find_snapshot

    name, at, number = given.rpartition("@")
    has_number = bool(at) and number.isdecimal()
    episode_id = find_episode(state, name if has_number else given)
    snapshot = find_snapshot(state, episode_id, int(number) if has_number else None).snapshot
    is_step = state.specs[episode_id].stream is not None
    if part == Part.STATE and not is_step:
        raise InputError(f"{given} is no step of a stream, so it has only a work folder")
    return snapshot.state_tree if is_step and part != Part.WORK else snapshot.work_tree

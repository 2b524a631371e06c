"""Commands that write out and compare snapshots."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say
from scoreledger.errors import InputError
from scoreledger.text import counted

if TYPE_CHECKING:
    from scoreledger.ledger.events import Event
    from scoreledger.ledger.fold.lab import LabState
    from scoreledger.ledger.trees.manifest import Change
    from scoreledger.ledger.trees.size_limits import LeftOut


class Part(StrEnum):
    WORK = "work"
    STATE = "state"


_HELP = "An episode's id or STREAM:POSITION, for its last snapshot. Add @N for another."
PartOption = Annotated[
    Part | None,
    typer.Option("--folder", help="By default a stream's state, and otherwise the work folder."),
]


def snapshot() -> None:
    """Write out or compare an episode's files.

    Examples:
      scoreledger snapshot write 5d6708cc out
      scoreledger snapshot diff 5d6708cc@3 5d6708cc@4
    """


def write(
    snapshot: Annotated[str, typer.Argument(metavar="SNAPSHOT", help=_HELP)],
    destination: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    part: PartOption = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Write a snapshot's files into a folder.

    Examples:
      scoreledger snapshot write 5d6708cc@3 out
      scoreledger snapshot write week1:1 memory --folder state
    """
    import asyncio
    import os

    from scoreledger.lab.reader import Source
    from scoreledger.ledger.trees.restore import restore_tree

    if os.path.lexists(destination) and not (destination.is_dir() and not os.listdir(destination)):
        raise InputError(f"{destination} is not a new or empty folder: name one that is")

    async def restore() -> None:
        async with Source.at(lab).replay((snapshots := _Snapshots()).note) as replay:
            tree, left_out = snapshots.find(replay.state, snapshot, part)
            try:
                restored = await restore_tree(
                    tree, replay.blobs.get, destination, replay.state.redacted
                )
            except OSError as error:
                raise InputError(f"cannot write to {destination}: {error.strerror}") from error
        for one in left_out:
            say(f"the snapshot left out {one}")
        for path in restored.withheld:
            say(f"left out {path}, which was redacted")
        for path, alias in restored.renamed.items():
            say(f"wrote {path} as {alias}, since this file system cannot hold its name")
        for path in restored.unwritten:
            say(f"left out {path}, which is too long for this file system")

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
    """List the files that differ between two snapshots.

    Examples:
      scoreledger snapshot diff 5d6708cc@3 5d6708cc@4
      scoreledger snapshot diff week1:0 week1:2
    """
    import asyncio

    from scoreledger.cli.render.formats import show
    from scoreledger.lab.reader import Source
    from scoreledger.ledger.trees.manifest import Change, changes, read_manifest
    from scoreledger.projections.rows import Rows

    async def compare() -> "list[Change]":
        async with Source.at(lab).replay((snapshots := _Snapshots()).note) as replay:
            sides = []
            for given in (before, after):
                tree, left_out = snapshots.find(replay.state, given, part)
                for one in left_out:
                    say(f"{given} left out {one}")
                sides.append((await read_manifest(tree, replay.blobs.get), left_out))
            (old, old_gaps), (new, new_gaps) = sides
            return list(changes(old, new, {one.path for one in (*old_gaps, *new_gaps)}))

    found = asyncio.run(compare())
    if not found and output == o.Format.TABLE:
        print("no differences")
    else:
        show(Rows(Change._fields, found), output)


class _Snapshots:
    def __init__(self) -> None:
        self._texts: dict[str, bytes] = {}

    def note(self, _: object, event: "Event", __: object) -> None:
        if event.type == "snapshot":
            self._texts |= event.payloads

    def find(
        self, state: "LabState", given: str, part: Part | None
    ) -> "tuple[str | None, list[LeftOut]]":
        """A folder's tree, and what that lacks."""
        import msgspec

        from scoreledger.errors import VerificationError
        from scoreledger.ledger.fold.lookup import find_episode, find_snapshot
        from scoreledger.ledger.trees.size_limits import LeftOut

        name, at, number = given.rpartition("@")
        has_number = bool(at) and number.isdecimal()
        episode_id = find_episode(state, name if has_number else given)
        snapshot = find_snapshot(state, episode_id, int(number) if has_number else None).snapshot
        is_step = state.specs[episode_id].stream is not None
        if part == Part.STATE and not is_step:
            raise InputError(f"{given} is no step of a stream, so it has only a work folder")
        folder = "state" if is_step and part != Part.WORK else "work"
        try:
            text = self._texts.get(snapshot.text_ref or "", b"[]")
            named = msgspec.json.decode(text, type=list[LeftOut])
        except ValueError as error:
            raise VerificationError(f"{given} does not say what it left out: {error}") from error
        unnamed = snapshot.left_out_files - sum(one.files for one in named)
        if folder in snapshot.partial and (unnamed or not named):
            say(f"{given} left out {counted(unnamed, 'file')} that it does not name")
        tree = snapshot.state_tree if folder == "state" else snapshot.work_tree
        return tree, [one for one in named if one.folder == folder]

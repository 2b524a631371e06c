"""The commands `snapshot write` and `snapshot diff`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say, show
from scoreledger.projections.query_result import Rows
from scoreledger.text import counted


class _Folder(StrEnum):
    WORK = "work"
    STATE = "state"


_HELP = "An episode's id or STREAM:POSITION, for its last snapshot. Add @N for another."
_FolderOption = Annotated[
    _Folder | None,
    typer.Option("--folder", help="By default a stream's state, and otherwise the work folder."),
]


def snapshot() -> None:
    """Write out or compare an episode's files.

    Examples:
      scoreledger snapshot write 5d6708cc out
      scoreledger snapshot diff 5d6708cc@3 5d6708cc@4
    """


def write(
    name: Annotated[str, typer.Argument(metavar="SNAPSHOT", help=_HELP)],
    destination: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    folder: _FolderOption = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Write a snapshot's files into a folder.

    Examples:
      scoreledger snapshot write 5d6708cc@3 out
      scoreledger snapshot write week1:1 memory --folder state
    """
    import asyncio

    from scoreledger.api.snapshots import write_snapshot
    from scoreledger.lab.reader import Source

    files = asyncio.run(write_snapshot(Source.at(lab), name, destination, folder, say))
    say(f"wrote {counted(files, 'file')} to {destination}")


def diff(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help=_HELP)],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The other snapshot.")],
    folder: _FolderOption = None,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """List the files that differ between two snapshots.

    Examples:
      scoreledger snapshot diff 5d6708cc@3 5d6708cc@4
      scoreledger snapshot diff week1:0 week1:2
    """
    import asyncio

    from scoreledger.api.snapshots import diff_snapshots
    from scoreledger.lab.reader import Source
    from scoreledger.ledger.trees.manifest import Change

    changes = asyncio.run(diff_snapshots(Source.at(lab), before, after, folder, say))
    if not changes and output == o.Format.TABLE:
        print("no differences")
    else:
        show(Rows(Change._fields, changes), output)

"""The commands `source write` and `source diff`."""

from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say, show, warn
from scoreledger.projections.query_result import Rows
from scoreledger.text import counted, visible


def source() -> None:
    """Write out or compare what ran: the task, the prompt and the agent's code.

    Examples:
      scoreledger source write 5d6708cc out --lab scores.zip
      scoreledger source diff short long
    """


def write(
    episode: o.Episode,
    destination: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Write an episode's task, tests, prompts, agent code and settings into a folder.

    Examples:
      scoreledger source write 5d6708cc out --lab scores.zip
    """
    import asyncio

    from scoreledger.api.sources import write_sources
    from scoreledger.lab.reader import Source

    files = asyncio.run(write_sources(Source.at(lab), episode, destination, warn))
    say(f"wrote {counted(files, 'file')} to {destination}")


def diff(
    a: Annotated[
        str,
        typer.Argument(
            metavar="A", help="An episode, or a side as for `compare`. Alone, a task's name."
        ),
    ],
    b: Annotated[str | None, typer.Argument(metavar="[B]", help="An episode, or a side.")] = None,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Show the lines in which two episodes or arms differ, or a task's last two versions.

    `TASK@DIGEST` names any version of a task. An imported episode has only its agent's settings. A
    prompt that is built into an agent shows only in its transcript.

    Examples:
      scoreledger source diff short long
      scoreledger source diff 5d6708cc 9f2c41aa
      scoreledger source diff fix-git --lab scores.zip
    """
    import asyncio

    from scoreledger.api.sources import Difference, diff_sources
    from scoreledger.lab.reader import Source

    found = asyncio.run(diff_sources(Source.at(lab), a, b, warn))
    if output != o.Format.TABLE:
        show(Rows(Difference._fields, found), output)
        return
    for one in found:
        print(visible(one.diff or f"{one.change}, with no lines to show: {one.path}"))
    if not found:
        print("no differences")

"""The command that compares two sets of episodes, task by task."""

from typing import Annotated

import typer

from scoreledger import text
from scoreledger.cli import options as o
from scoreledger.cli.render.formats import (
    show,
)
from scoreledger.cli.render.output import say, warn
from scoreledger.projections.rows import Rows

_SIDE = "A sweep, agent or model, or NAME=VALUE. Commas join several."
_SIGNIFICANT_P = 0.05


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help=_SIDE)],
    b: Annotated[str, typer.Argument(metavar="B", help="Likewise.")],
    tasks: Annotated[bool, typer.Option("--tasks", help="A row for each task.")] = False,
    fair: Annotated[
        bool,
        typer.Option(
            "--fair/--as-harbor",
            help="Leave out failures that were not the agent's fault, or count as Harbor does.",
        ),
    ] = True,
    reward: o.Reward = None,
    as_of: o.AsOf = None,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Compare B with A, paired by task.

    Examples:
      scoreledger compare last-week last-night
      scoreledger compare nightly,agent=codex nightly,agent=steady --tasks
    """
    from scoreledger.api import compare as api

    found = api.compare(lab, a, b, as_harbor=not fair, reward=reward, as_of=as_of, warn=warn)
    if tasks:
        show(found.by_task, output)
    else:
        show(found.summary, output, for_people=_in_words(found.summary))
    for warning in found.warnings:
        say(f"note: {warning}")


def _in_words(summary: Rows) -> Rows:
    [row] = summary.records()
    interval = (
        "no interval" if row["low"] is None else f"95%: {text.interval(row['low'], row['high'])}"
    )
    verdict = "more" if row["p_value"] < _SIGNIFICANT_P else "no more"
    lines = [
        ("A", f"{row['a']}, mean {text.rounded(row['mean_a'])}"),
        ("B", f"{row['b']}, mean {text.rounded(row['mean_b'])}"),
        ("paired", text.counted(row["tasks"], "task")),
        ("B minus A", f"{text.rounded(row['difference'])} ({interval})"),
        ("B did", f"better on {row['wins']}, the same on {row['ties']}, worse on {row['losses']}"),
        ("sign test", f"p = {row['p_value']:.2g}: {verdict} lopsided than chance often makes it"),
    ]
    if row["only_a"] or row["only_b"]:
        lines.append(("left out", f"{row['only_a']} scored by A alone, {row['only_b']} by B alone"))
    return Rows(("", ""), lines)

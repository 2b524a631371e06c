"""Commands that take results to other tools."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.text import counted, say
from scoreledger.ledger.errors import InputError


class Target(StrEnum):
    HARBOR = "harbor"


def export(
    to: Annotated[Target, typer.Option(case_sensitive=False, help="What to write.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="PATH", help="Where to.")],
    sweep: Annotated[
        str | None, typer.Argument(metavar="[SWEEP]", help="Its name or id. By default, all.")
    ] = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Write sweeps as job folders that `harbor view` opens."""
    import asyncio
    import shlex

    from scoreledger.ledger.fold.lookup import find_sweeps
    from scoreledger.ledger.host.folder import LabFolder
    from scoreledger.ledger.host.reader import replay_lab
    from scoreledger.runner.harbor.export import export_jobs

    async def write() -> list[int]:
        async with replay_lab(LabFolder.at(lab)) as replay:
            chosen = replay.state.sweeps if sweep is None else find_sweeps(replay.state, sweep)
            try:
                jobs = await export_jobs(replay, list(chosen), output)
            except OSError as error:
                raise InputError(f"cannot write to {output}: {error.strerror}") from error
            return [job.stats.n_completed_trials for job in jobs]

    if not (sizes := asyncio.run(write())):
        raise InputError("no episode has finished, so there is nothing to export")
    written = f"{counted(sum(sizes), 'trial')} in {counted(len(sizes), 'job')}"
    say(f"wrote {written}; see them with: harbor view {shlex.quote(str(output))}")

"""The command that takes results elsewhere."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.text import counted, say
from scoreledger.ledger.errors import InputError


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
    reward: o.Reward = None,
    as_of: o.AsOf = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Write a bundle to audit, Harbor jobs, or the tables."""
    if to != Target.BUNDLE and (reveal or backup):
        raise InputError("--reveal and --backup are for bundles: leave out --to")
    if backup and (names or reveal):
        raise InputError("a --backup is of the whole lab, and reveals nothing: give it alone")
    if to in (Target.PARQUET, Target.CSV):
        from scoreledger.cli.table_files import export_tables

        export_tables(lab, names or [], output, to, as_of, reward)
        return
    if as_of or reward:
        flag = "--as-of" if as_of else "--reward"
        raise InputError(f"{flag} is for tables: add --to parquet or --to csv")
    if to == Target.HARBOR:
        _export_jobs(lab, names or [], output)
        return
    from scoreledger.cli.bundling import export_bundle

    export_bundle(lab, names or [], output, reveal=reveal, backup=backup)


def _export_jobs(lab: str, sweeps: list[str], output: Path) -> None:
    import asyncio
    import shlex

    from scoreledger.ledger.fold.lookup import find_sweeps
    from scoreledger.ledger.host.reader import replay_lab
    from scoreledger.ledger.host.remote import lab_at
    from scoreledger.runner.harbor.export import export_jobs

    async def write() -> list[int]:
        async with replay_lab(lab_at(lab)) as replay:
            named = [id_ for name in sweeps for id_ in find_sweeps(replay.state, name)]
            try:
                jobs = await export_jobs(replay, named or list(replay.state.sweeps), output)
            except OSError as error:
                raise InputError(f"cannot write to {output}: {error.strerror}") from error
            return [job.stats.n_completed_trials for job in jobs]

    if not (sizes := asyncio.run(write())):
        raise InputError("no episode has finished, so there is nothing to export")
    written = f"{counted(sum(sizes), 'trial')} in {counted(len(sizes), 'job')}"
    say(f"wrote {written}; see them with: harbor view {shlex.quote(str(output))}")

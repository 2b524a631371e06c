"""The command that takes results elsewhere."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say
from scoreledger.errors import InputError
from scoreledger.text import counted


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
    allow: o.Allow = None,
    reward: o.Reward = None,
    as_of: o.AsOf = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Write a bundle to audit, Harbor jobs, or the tables. It stops at a secret.

    Examples:
      scoreledger export --output scores.zip
      scoreledger export --backup --output backup.zip
      scoreledger export --to parquet --output tables
    """
    from scoreledger.cli.secret_check import read_secret_ids

    allowed = read_secret_ids(allow, "--allow")
    if to != Target.BUNDLE and (reveal or backup):
        raise InputError("--reveal and --backup are for bundles: leave out --to")
    if backup and (names or reveal):
        raise InputError("a --backup is of the whole lab, and reveals nothing: give it alone")
    if to in (Target.PARQUET, Target.CSV):
        from scoreledger.cli.table_files import export_tables

        export_tables(lab, names or [], output, to, as_of, reward, allowed)
        return
    if as_of or reward:
        flag = "--as-of" if as_of else "--reward"
        raise InputError(f"{flag} is for tables: add --to parquet or --to csv")
    if to == Target.HARBOR:
        _export_jobs(lab, names or [], output, allowed)
        return
    from scoreledger.cli.bundling import export_bundle

    export_bundle(lab, names or [], output, allowed, reveal=reveal, backup=backup)


def _export_jobs(lab: str, sweeps: list[str], output: Path, allowed: set[str]) -> None:
    import asyncio
    import shlex
    from dataclasses import replace

    from scoreledger.cli.secret_check import check_episodes
    from scoreledger.lab.location import lab_at
    from scoreledger.lab.reader import read_lab, replay_lab
    from scoreledger.ledger.fold.lookup import find_sweeps
    from scoreledger.runner.exchange.harbor_export import export_jobs

    state = read_lab(lab_at(lab)).state
    named = [id_ for name in sweeps for id_ in find_sweeps(state, name)] or list(state.sweeps)
    episodes = {id_ for sweep_id in named for id_ in state.sweeps[sweep_id].specs}
    finished = {id_ for id_ in episodes if state.episodes[id_].is_sealed}
    check_episodes(lab, finished, allowed, "session_tree")

    async def write() -> list[int]:
        async with replay_lab(lab_at(lab)) as replay:
            try:
                # As it was checked, without the episodes that have ended since.
                jobs = await export_jobs(replace(replay, state=state), named, output)
            except OSError as error:
                raise InputError(f"cannot write to {output}: {error.strerror}") from error
            return [job.stats.n_completed_trials for job in jobs]

    if not (sizes := asyncio.run(write())):
        raise InputError("no episode has finished, so there is nothing to export")
    written = f"{counted(sum(sizes), 'trial')} in {counted(len(sizes), 'job')}"
    say(f"wrote {written}; see them with: harbor view {shlex.quote(str(output))}")

"""Commands that take results elsewhere, and bring them back."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.proving import Checkpoint, Key
from scoreledger.cli.text import counted, say
from scoreledger.ledger.errors import InputError


class Target(StrEnum):
    BUNDLE = "bundle"
    HARBOR = "harbor"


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
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Write a bundle that anyone can audit, or job folders that `harbor view` opens."""
    if to != Target.BUNDLE and (reveal or backup):
        raise InputError("--reveal and --backup are for bundles: leave out --to")
    if backup and (names or reveal):
        raise InputError("a --backup is of the whole lab, and reveals nothing: give it alone")
    if to == Target.HARBOR:
        _export_jobs(lab, names or [], output)
        return
    from scoreledger.cli.bundling import export_bundle

    export_bundle(lab, names or [], output, reveal=reveal, backup=backup)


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


def _export_jobs(lab: str, sweeps: list[str], output: Path) -> None:
    import asyncio
    import shlex

    from scoreledger.ledger.fold.lookup import find_sweeps
    from scoreledger.ledger.host.folder import LabFolder
    from scoreledger.ledger.host.reader import replay_lab
    from scoreledger.runner.harbor.export import export_jobs

    async def write() -> list[int]:
        async with replay_lab(LabFolder.at(lab)) as replay:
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

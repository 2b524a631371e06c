"""Takes up unfinished sweeps from the log."""

import tempfile
from pathlib import Path

import typer

from scoreledger.cli.execution import Execution
from scoreledger.cli.options import Format
from scoreledger.cli.text import counted, say
from scoreledger.ledger.errors import InputError
from scoreledger.ledger.fold.lookup import find_sweeps, short
from scoreledger.ledger.fold.sweep_groups import sweep_names
from scoreledger.ledger.host.reader import replay_lab
from scoreledger.runner.plan import Plan
from scoreledger.runner.replanning import Replanner, episodes_left, is_cut_off_import
from scoreledger.runner.session import Session


def resume_sweeps(name: str | None, concurrent: int | None, lab: str, output: Format) -> None:
    execution = Execution(lab, output, concurrent=concurrent, revive_cancelled=name is not None)
    execution.folder.must_exist()
    obstacles: list[str] = []

    async def unfinished(session: Session) -> list[Plan]:
        plans = []
        async with replay_lab(session.folder) as replay:
            state, replanner = replay.state, Replanner(replay, Path(scratch))
            names = sweep_names(state)
            for sweep_id in state.sweeps if name is None else find_sweeps(state, name):
                sweep = state.sweeps[sweep_id]
                left = episodes_left(state, sweep, with_cancelled=name is not None)
                title = f"{names[sweep_id]} ({short(sweep_id)})"
                if is_cut_off_import(state, sweep):
                    say(f"warning: the import of {title} was cut off: import it again")
                elif name and sweep.is_imported and state.unsettled(sweep):
                    say(f"{title} was imported: finish it with its own tool, and import it again")
                elif left and sweep.is_detached and name is None:
                    say(f"{title} is left to the workers")
                    continue
                if not left:
                    continue
                try:
                    plans.append(await replanner.remainder(sweep_id, left))
                except InputError as error:  # one sweep's trouble does not hold up the others
                    obstacles.append(f"cannot resume {title}: {error}")
                    continue
                execution.reported |= sweep.specs.keys()
                planned = counted(len(sweep.specs), "episode")
                say(f"resuming {title}: {len(left):,} of {planned} left")
        for obstacle in obstacles:
            say(f"error: {obstacle}")
        if not plans and not obstacles:
            say("nothing to resume")
        return plans

    with tempfile.TemporaryDirectory() as scratch:
        code = execution.run(unfinished)
    raise typer.Exit(2 if obstacles and not code else code)

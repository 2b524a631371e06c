"""The commands that act on episodes already on the log: resume, cancel and fork."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say
from scoreledger.errors import InputError
from scoreledger.text import counted


def resume(
    context: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(metavar="[SWEEP]", help="Only this sweep."),
    ] = None,
    retry: Annotated[
        bool,
        typer.Option(
            "--retry",
            help="Also rerun what failed through no fault of the agent, and run the trials that "
            "an imported Harbor job lacks.",
        ),
    ] = False,
    by: Annotated[
        Literal["replay", "snapshot"] | None,
        typer.Option(
            help="How to restore agents. Replay reruns their commands. The default depends on "
            "the episode."
        ),
    ] = None,
    max_total_cost: o.MaxTotalCost = None,
    concurrent: o.Concurrent = None,
    detach: o.Detach = False,
    label: o.Labels = None,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Continue everything that is unfinished. A cancelled sweep must be named.

    --retry logs each retry as a correction, and follows your own failure rules. It skips a failure
    whose fault is unknown, and a stream's step that later steps have built on.

    Examples:
      scoreledger resume
      scoreledger resume last-night --retry --concurrent 2
      scoreledger resume nightly --max-total-cost 200
    """
    import asyncio

    from scoreledger.api.cluster import detach_unfinished
    from scoreledger.api.run import resume_sweeps
    from scoreledger.cli.execute_plan import PrintingObserver, run_and_report, show_detached
    from scoreledger.lab.location import lab_at, shared_lab
    from scoreledger.runner.budget import parse_cap

    o.check_labels(label, detach=detach)
    cap = parse_cap(max_total_cost)
    if detach and by:
        raise InputError("workers resume as the sweep was planned: set resume_by in its file")
    if detach:
        shared = shared_lab(lab, "--detach")
        if retry:
            from scoreledger.api.retry import allow_retries

            name = asyncio.run(allow_retries(shared, name, PrintingObserver(lab)))
        if not (sweeps := asyncio.run(detach_unfinished(shared, name, label, concurrent, cap))):
            say("nothing to resume")
        show_detached(sweeps, lab, output)
        return
    lab_at(lab).must_exist()
    continue_sweeps = resume_sweeps
    if retry:
        from scoreledger.api.retry import retry_and_resume

        continue_sweeps = partial(retry_and_resume, tasks_dir=context.obj)
    code = run_and_report(
        lambda session, observer: continue_sweeps(session, name, observer, concurrent, cap, by),
        lab,
        output,
    )
    raise typer.Exit(code)


def cancel(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[SWEEP or EPISODE]", help="By default, all that is unfinished."),
    ] = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Stop episodes. `resume` then skips them, unless you name their sweep.

    Examples:
      scoreledger cancel nightly
      scoreledger cancel 5d6708cc
    """
    import asyncio

    from scoreledger.api.run import cancel_episodes
    from scoreledger.lab.location import lab_at

    if cancelled := asyncio.run(cancel_episodes(lab_at(lab), name)):
        count = counted(len(cancelled), "episode")
        say(f"cancelled {count}; `scoreledger resume SWEEP` would continue them")
    else:
        say("nothing to cancel: it has all finished, been cancelled or been imported")


def fork(
    episode: o.Episode,
    at: Annotated[
        int | None,
        typer.Option(metavar="N", help="`n` in the table snapshots. By default, the last."),
    ] = None,
    at_call: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Replay the model calls before this one, and continue from it."
        ),
    ] = None,
    model: o.Model = None,
    budget: o.Budget = None,
    max_evals: o.MaxEvals = None,
    max_tokens: o.MaxTokens = None,
    max_cost: o.MaxCost = None,
    max_retries: o.MaxRetries = None,
    detach: o.Detach = False,
    label: o.Labels = None,
    dry_run: o.DryRun = False,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Start a new episode from another's snapshot or model call.

    The budget includes what the original had used, and a limit that you do not give stays the same.
    A fork has no attempt number, and numbers its model calls from 0.

    Examples:
      scoreledger fork 5d6708cc --budget 8h
      scoreledger fork 5d6708cc --at 3 --max-evals 500
      scoreledger fork 5d6708cc --at-call 12 --model openai/gpt-5.5
    """
    import asyncio
    import tempfile

    from scoreledger.api.plans import plan_fork
    from scoreledger.cli.execute_plan import confirm_trust, execute_plan
    from scoreledger.lab.location import lab_at
    from scoreledger.runner.budget import Budget
    from scoreledger.runner.planning.from_log import ForkPoint

    limits, point = Budget(budget, max_evals, max_tokens, max_cost), ForkPoint(at, at_call, model)
    (folder := lab_at(lab)).must_exist()
    if not dry_run:
        confirm_trust(folder)  # already now, since planning imports the agent
    with tempfile.TemporaryDirectory() as scratch:
        planning = plan_fork(
            folder,
            episode,
            Path(scratch),
            point,
            limits,
            max_retries,
            detach=detach,
            dry_run=dry_run,
        )
        plan = asyncio.run(planning)
        code = execute_plan(plan, lab, output, dry_run=dry_run, detach=detach, labels=label)
    raise typer.Exit(code)

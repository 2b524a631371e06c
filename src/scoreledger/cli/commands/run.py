"""The commands that run episodes: run, sweep, stream, resume, fork and cancel."""

from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say
from scoreledger.errors import InputError
from scoreledger.text import counted


def run(
    context: typer.Context,
    targets: Annotated[
        list[str], typer.Argument(metavar="TASK", help="Names from `list`, or folders.")
    ],
    agent: o.Agent = None,
    model: o.Model = None,
    agent_args: o.AgentArgs = None,
    env: o.Env = None,
    env_args: o.EnvArgs = None,
    trial_args: o.TrialArgs = None,
    timeout_multiplier: o.TimeoutMultiplier = None,
    local: o.Local = False,
    command: o.Command = None,
    fake: o.Fake = False,
    budget: o.Budget = None,
    max_evals: o.MaxEvals = None,
    max_tokens: o.MaxTokens = None,
    max_cost: o.MaxCost = None,
    tags: o.Tags = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="What to call this sweep.")
    ] = None,
    attempts: o.Attempts = None,
    harbor_attempts: o.HarborAttempts = None,
    concurrent: o.Concurrent = None,
    max_retries: o.MaxRetries = None,
    detach: o.Detach = False,
    label: o.Labels = None,
    dry_run: o.DryRun = False,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Run an agent on tasks. Running it again resumes.

    Examples:
      scoreledger run circle-packing --local --command "python agent.py"
      scoreledger run circle-packing --agent oracle --env bubblewrap
      scoreledger run tsp-tour --agent steady --model openai/gpt-5.5 --max-cost 5
    """
    from scoreledger.cli import flags
    from scoreledger.cli.foreground import carry_out
    from scoreledger.ledger.fold.sweep_groups import PLAIN_RUN
    from scoreledger.runner.budget import Budget
    from scoreledger.runner.executors.selection import ExecutorChoice
    from scoreledger.runner.planning.plan import cross

    choice = ExecutorChoice(
        local, fake, env, flags.harbor_settings(env_args, trial_args, timeout_multiplier)
    )
    executor, described = flags.agent_setup(choice, command, agent, model, agent_args)
    jobs = cross(
        executor,
        flags.tasks(targets, context.obj),
        [described],
        [Budget(budget, max_evals, max_tokens, max_cost)],
        flags.pairs(tags, "--tag"),
        flags.attempts(attempts, harbor_attempts),
    )
    plan = flags.plan(PLAIN_RUN if name is None else name, jobs, concurrent, max_retries)
    carry_out(plan, lab, output, dry_run=dry_run, detach=detach, labels=label)


def sweep(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The sweep, as TOML.")],
    env: o.Env = None,
    local: o.Local = False,
    fake: o.Fake = False,
    concurrent: o.Concurrent = None,
    max_retries: o.MaxRetries = None,
    detach: o.Detach = False,
    label: o.Labels = None,
    dry_run: o.DryRun = False,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Run every combination that a sweep file describes.

    Examples:
      scoreledger sweep sweep.toml --dry-run
      scoreledger sweep sweep.toml --concurrent 8
    """
    from scoreledger.cli import flags
    from scoreledger.cli.foreground import carry_out
    from scoreledger.runner.executors.selection import ExecutorChoice
    from scoreledger.runner.planning.sweep_file import read_sweep

    written = read_sweep(file, ExecutorChoice(local, fake, env), context.obj)
    plan = flags.plan(written.header.name, written.jobs, concurrent, max_retries, written)
    carry_out(plan, lab, output, dry_run=dry_run, detach=detach, labels=label)


def stream(
    context: typer.Context,
    words: Annotated[
        list[str], typer.Argument(metavar="NAME TASK", help="Its name, then its tasks in order.")
    ],
    name: Annotated[str | None, typer.Option("--name", hidden=True)] = None,
    shuffle: Annotated[
        int | None, typer.Option(metavar="SEED", help="Shuffle the tasks with this seed.")
    ] = None,
    agent: o.Agent = None,
    model: o.Model = None,
    agent_args: o.AgentArgs = None,
    env: o.Env = None,
    env_args: o.EnvArgs = None,
    trial_args: o.TrialArgs = None,
    timeout_multiplier: o.TimeoutMultiplier = None,
    local: o.Local = False,
    command: o.Command = None,
    fake: o.Fake = False,
    budget: o.Budget = None,
    max_evals: o.MaxEvals = None,
    max_tokens: o.MaxTokens = None,
    max_cost: o.MaxCost = None,
    tags: o.Tags = None,
    attempts: o.Attempts = None,
    harbor_attempts: o.HarborAttempts = None,
    concurrent: o.Concurrent = None,
    max_retries: o.MaxRetries = None,
    detach: o.Detach = False,
    label: o.Labels = None,
    dry_run: o.DryRun = False,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Run tasks in order, carrying the agent's state folder along.

    Examples:
      scoreledger stream week1 task-a task-b --local --command "python agent.py"
      scoreledger stream scans 'cl-bench/bsm-*' --agent oracle --env bubblewrap
    """
    import random

    from scoreledger.cli import flags
    from scoreledger.cli.foreground import carry_out
    from scoreledger.runner.budget import Budget
    from scoreledger.runner.executors.selection import ExecutorChoice
    from scoreledger.runner.planning.plan import cross_as_streams

    name, targets = (words[0], words[1:]) if name is None else (name, words)
    if not targets:
        raise InputError("a stream needs a name and then its tasks: stream NAME TASK...")
    choice = ExecutorChoice(
        local, fake, env, flags.harbor_settings(env_args, trial_args, timeout_multiplier)
    )
    executor, described = flags.agent_setup(choice, command, agent, model, agent_args)
    tasks, labels = flags.tasks(targets, context.obj), flags.pairs(tags, "--tag")
    if shuffle is not None:
        random.Random(shuffle).shuffle(tasks)
        labels = {"shuffle_seed": shuffle} | labels
    limits = Budget(budget, max_evals, max_tokens, max_cost)
    count = flags.attempts(attempts, harbor_attempts)
    jobs = cross_as_streams(name, executor, tasks, described, limits, labels, count)
    plan = flags.plan(name, jobs, concurrent, max_retries)
    carry_out(plan, lab, output, dry_run=dry_run, detach=detach, labels=label)


def resume(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[SWEEP]", help="Only this one, and even if it was cancelled."),
    ] = None,
    concurrent: o.Concurrent = None,
    detach: o.Detach = False,
    label: o.Labels = None,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Go on with all that is unfinished.

    Examples:
      scoreledger resume
      scoreledger resume nightly --concurrent 2
    """
    o.check_labels(label, detach=detach)
    if detach:
        from scoreledger.cli.foreground import detach_unfinished

        detach_unfinished(name, label, concurrent, lab, output)
    from scoreledger.cli.foreground import resume_sweeps

    resume_sweeps(name, concurrent, lab, output)


def cancel(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[SWEEP or EPISODE]", help="By default, all that is unfinished."),
    ] = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Stop episodes, and keep a bare `resume` from taking them up.

    Examples:
      scoreledger cancel nightly
      scoreledger cancel 5d6708cc
    """
    import asyncio

    from scoreledger.lab.location import lab_at
    from scoreledger.lab.reader import replay_lab
    from scoreledger.runner import cancellation
    from scoreledger.runner.lab_session import open_session, services_for

    folder = lab_at(lab)
    folder.must_exist()

    async def cancel_them() -> int:
        async with open_session(folder) as session, replay_lab(folder) as replay:
            chosen = cancellation.episodes_to_cancel(replay.state, name)
            if chosen:
                await cancellation.cancel(session, chosen)
            return len(chosen)

    with services_for(folder):
        count = asyncio.run(cancel_them())
    if count:
        say(f"cancelled {counted(count, 'episode')}; `scoreledger resume SWEEP` would go on")
    else:
        say("nothing to cancel: it has all finished, been cancelled or been imported")


def fork(
    episode: o.Episode,
    at: Annotated[
        int | None, typer.Option(metavar="N", help="The snapshot's number. By default the last.")
    ] = None,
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
    """Go on from a snapshot as a new episode.

    The budget is the fork's total, with all that was used up to the snapshot.

    Examples:
      scoreledger fork 5d6708cc --budget 8h
      scoreledger fork 5d6708cc --at 3 --max-evals 500
    """
    import asyncio
    import tempfile
    from pathlib import Path

    from scoreledger.cli.flags import retry_policy
    from scoreledger.cli.foreground import carry_out, confirm_trust
    from scoreledger.lab.location import lab_at
    from scoreledger.lab.reader import replay_lab
    from scoreledger.lab.trusted_folders import is_trusted
    from scoreledger.ledger.fold.lookup import find_episode
    from scoreledger.runner.budget import Budget
    from scoreledger.runner.planning.from_log import LogPlanner
    from scoreledger.runner.planning.plan import Plan

    limits, retry = Budget(budget, max_evals, max_tokens, max_cost), retry_policy(max_retries)
    (folder := lab_at(lab)).must_exist()
    if not dry_run:
        confirm_trust(folder)
    leaves_agent_alone = detach or (dry_run and not is_trusted(folder))  # checking it imports it

    async def plan(scratch: Path) -> Plan:
        async with replay_lab(folder) as replay:
            source = find_episode(replay.state, episode)
            replanner = LogPlanner(replay, scratch, is_for_workers=leaves_agent_alone)
            return await replanner.fork(source, at, limits, retry)

    with tempfile.TemporaryDirectory() as scratch:
        forked = asyncio.run(plan(Path(scratch)))
        carry_out(forked, lab, output, dry_run=dry_run, detach=detach, labels=label)

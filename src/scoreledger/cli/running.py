"""Commands that plan episodes and run them: run, sweep and stream."""

from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.ledger.errors import InputError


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
    """Run an agent on tasks. Running it again resumes."""
    from scoreledger.cli import flags
    from scoreledger.cli.execution import carry_out
    from scoreledger.ledger.fold.sweep_groups import PLAIN_RUN
    from scoreledger.runner.budget import Budget
    from scoreledger.runner.executors.choice import Choice
    from scoreledger.runner.grid import cross

    choice = Choice(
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
    """Run every combination that a sweep file describes."""
    from scoreledger.cli import flags
    from scoreledger.cli.execution import carry_out
    from scoreledger.runner.executors.choice import Choice
    from scoreledger.runner.sweep_file import read_sweep

    written = read_sweep(file, Choice(local, fake, env), context.obj)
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
    """Run tasks in order, carrying the agent's state folder along."""
    import random

    from scoreledger.cli import flags
    from scoreledger.cli.execution import carry_out
    from scoreledger.runner.budget import Budget
    from scoreledger.runner.executors.choice import Choice
    from scoreledger.runner.grid import cross_as_streams

    name, targets = (words[0], words[1:]) if name is None else (name, words)
    if not targets:
        raise InputError("a stream needs a name and then its tasks: stream NAME TASK...")
    choice = Choice(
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

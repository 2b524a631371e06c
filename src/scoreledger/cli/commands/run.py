"""The commands that plan and run new episodes: run, sweep and stream."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from scoreledger.cli import harbor_flags
from scoreledger.cli import options as o
from scoreledger.cli.harbor_flags import HarborFlags
from scoreledger.cli.render.output import warn
from scoreledger.errors import InputError


def _run_tasks(
    context: typer.Context,
    targets: list[str],
    is_stream: bool = False,
    shuffle: int | None = None,
    models: Sequence[str] = (),
    harbor: HarborFlags | None = None,
    *,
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
    max_total_cost: o.MaxTotalCost = None,
    tags: o.Tags = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="What to call this sweep.")
    ] = None,
    attempts: o.Attempts = None,
    tide_attempts: o.TideAttempts = None,
    harbor_attempts: o.HarborAttempts = None,
    concurrent: o.Concurrent = None,
    max_retries: o.MaxRetries = None,
    detach: o.Detach = False,
    label: o.Labels = None,
    rules: o.Rules = None,
    dry_run: o.DryRun = False,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """What `run` and `stream` both do. Its keyword-only parameters are the options of both."""
    from scoreledger.api.plans import plan_tasks
    from scoreledger.cli.execute_plan import execute_plan
    from scoreledger.ledger.fold.sweep_membership import PLAIN_RUN
    from scoreledger.runner.budget import Budget, parse_cap
    from scoreledger.runner.executors.selection import ExecutorChoice

    if attempts and tide_attempts:
        raise InputError("-n also means attempts here: use --concurrent for concurrency")
    attempts = o.attempts(attempts or tide_attempts, harbor_attempts)
    if tide_attempts:
        _check_bare_n(tide_attempts, harbor, models, may_be_habit=not (local or fake or concurrent))
    job, filters = None, dict[str, Any]()
    if harbor:
        from scoreledger.runner.planning.harbor_job import HarborJob

        ours = {"job_name": name, "n_attempts": attempts if attempts > 1 else None}
        ours |= {"n_concurrent_trials": concurrent, "retry.max_retries": max_retries}
        data, filters = harbor.job(ours, has_targets=bool(targets))
        job = HarborJob(data, harbor.error)
        name, attempts, concurrent = job.name, job.config.n_attempts, job.concurrency()
        max_retries = job.max_retries
    settings = o.harbor_settings(env_args, trial_args, timeout_multiplier)
    config = {"name": agent, "model_name": model, "command": command}
    plan = plan_tasks(
        PLAIN_RUN if name is None else name,
        targets,
        config | o.pairs(agent_args, "--agent-arg"),
        ExecutorChoice(local, fake, env, settings),
        budget=Budget(budget, max_evals, max_tokens, max_cost),
        tags=o.pairs(tags, "--tag"),
        attempts=attempts,
        is_stream=is_stream,
        shuffle=shuffle,
        concurrent=concurrent,
        max_retries=max_retries,
        tasks_dir=context.obj,
        warn=warn,
        models=models,
        job=job,
        filters=filters,
    ).capped(parse_cap(max_total_cost))
    code = execute_plan(
        plan, lab, output, dry_run=dry_run, detach=detach, labels=label, rules=rules
    )
    raise typer.Exit(code)


def _check_bare_n(
    n: int, harbor: HarborFlags | None, models: Sequence[str], *, may_be_habit: bool
) -> None:
    """Harbor's -n is concurrency, and to take it for attempts would multiply the bill."""
    if harbor or len(models) > 1:
        raise InputError(
            "-n is concurrency in Harbor and attempts here, so beside "
            f"{harbor.names[0] if harbor else 'a second --model'} say which: "
            f"--concurrent {n} or --attempts {n}"
        )
    if may_be_habit and n > 1:
        warn(f"-n {n} runs each task {n} times; for Harbor's -n, give --concurrent {n}")


def _with_task_options[F: Callable[..., None]](command: F) -> F:
    """Typer reads a command's options from its signature, so this spells `**options` out."""
    *own, _ = inspect.signature(command).parameters.values()
    names = {one.name for one in own}
    shared = inspect.signature(_run_tasks).parameters.values()
    own += (one for one in shared if one.kind == one.KEYWORD_ONLY and one.name not in names)
    own += harbor_flags.parameters() if command.__name__ == "run" else ()
    command.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
    return command


@_with_task_options
def run(
    context: typer.Context,
    targets: Annotated[
        list[str] | None, typer.Argument(metavar="TASK", help="Names from `list`, or folders.")
    ] = None,
    model: o.Models = None,
    **options: Any,
) -> None:
    """Run an agent on tasks. Running it again resumes.

    It also takes most flags of `harbor run`, such as -r, --ak, --ae and --n-concurrent, and names
    any that it refuses. -p, -d, -t and --repo replace TASK, and -i, -x and -l filter the tasks.
    --agent has no default.

    Harbor's -n is --concurrent here. -n means attempts, and is refused beside -k or a flag that
    only Harbor has.

    Examples:
      scoreledger run circle-packing --local --command "python agent.py"
      scoreledger run circle-packing --agent oracle --env bubblewrap
      scoreledger run tsp-tour --agent steady --model openai/gpt-5.5 --max-cost 5
    """
    harbor = HarborFlags.taken_from(options)
    _run_tasks(context, targets or [], models=model or (), harbor=harbor, **options)


@_with_task_options
def stream(
    context: typer.Context,
    words: Annotated[
        list[str], typer.Argument(metavar="NAME TASK", help="A name, then the tasks in order.")
    ],
    name: Annotated[str | None, typer.Option("--name", hidden=True)] = None,
    shuffle: Annotated[
        int | None,
        typer.Option(metavar="SEED", help="Shuffle the tasks, and set the tag shuffle_seed."),
    ] = None,
    **options: Any,
) -> None:
    """Run tasks in order, keeping the agent's state folder between them.

    Other commands take a step as STREAM:POSITION, where positions count from 0.

    Examples:
      scoreledger stream week1 task-a task-b --local --command "python agent.py"
      scoreledger stream scans 'cl-bench/bsm-*' --agent oracle --env bubblewrap
    """
    name, targets = (words[0], words[1:]) if name is None else (name, words)
    if not targets:
        raise InputError("a stream needs a name and then its tasks: stream NAME TASK...")
    _run_tasks(context, targets, is_stream=True, shuffle=shuffle, name=name, **options)


def sweep(
    context: typer.Context,
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="A sweep in TOML, or a Harbor job config or folder."),
    ],
    env: o.Env = None,
    local: o.Local = False,
    fake: o.Fake = False,
    max_total_cost: o.MaxTotalCost = None,
    concurrent: o.Concurrent = None,
    max_retries: o.MaxRetries = None,
    detach: o.Detach = False,
    label: o.Labels = None,
    rules: o.Rules = None,
    dry_run: o.DryRun = False,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Run every combination that a sweep file or a Harbor job config describes.

    Examples:
      scoreledger sweep sweep.toml --dry-run
      scoreledger sweep sweep.toml --concurrent 8
      scoreledger sweep job.yaml --env bubblewrap
    """
    from scoreledger.api.plans import plan_sweep
    from scoreledger.cli.execute_plan import execute_plan
    from scoreledger.runner.budget import parse_cap
    from scoreledger.runner.executors.selection import ExecutorChoice

    plan = plan_sweep(
        file,
        ExecutorChoice(local, fake, env),
        concurrent=concurrent,
        max_retries=max_retries,
        cap_usd=parse_cap(max_total_cost),
        tasks_dir=context.obj,
        warn=warn,
    )
    code = execute_plan(
        plan, lab, output, dry_run=dry_run, detach=detach, labels=label, rules=rules
    )
    raise typer.Exit(code)

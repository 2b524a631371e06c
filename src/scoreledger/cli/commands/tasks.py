"""The commands for tasks: list, fetch, task new and task check, and examples."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import is_for_people, say, show, warn
from scoreledger.projections.query_result import Rows
from scoreledger.text import counted, listed


def list_(
    context: typer.Context,
    pattern: Annotated[
        str, typer.Argument(metavar="[GLOB]", help="Only names that match, such as 'circle-*'.")
    ] = "*",
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """List the tasks in ./tasks, those built in, and the benchmarks.

    Examples:
      scoreledger list
      scoreledger list 'circle-*'
    """
    from scoreledger.api.tasks import CatalogueEntry, list_tasks

    entries = list_tasks(pattern, context.obj)
    if not is_for_people(output):
        show(Rows(CatalogueEntry._fields, entries), output)
        return
    if tasks := [one._asdict() for one in entries if one.kind == "task"]:
        show(Rows.of(("task", "judged", "description"), tasks), output)
    benchmarks = [{"benchmark": e.task, **e._asdict()} for e in entries if e.kind == "benchmark"]
    if benchmarks:
        print(end="\n" if tasks else "")
        show(Rows.of(("benchmark", "tasks", "fetched", "licence", "needs"), benchmarks), output)


def fetch(
    context: typer.Context,
    benchmarks: Annotated[
        list[str], typer.Argument(metavar="BENCHMARK", help="Such as cl-bench or 'cl-bench/bsm-*'.")
    ],
    limit: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Only the first N tasks, in order of name."),
    ] = None,
    mirror: Annotated[
        str | None,
        typer.Option(metavar="REPOSITORY", help="A git URL or folder with the pinned commit."),
    ] = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Download a benchmark's tasks, and print their folder. `run` does this when needed.

    After --limit, the benchmark's name means only those tasks, until you fetch it with no limit.

    Examples:
      scoreledger fetch cl-bench
      scoreledger fetch swebench-verified --limit 50
    """
    from scoreledger.runner.tasks.catalogue import Catalogue

    catalogue = Catalogue(context.obj)
    for target in benchmarks:
        folders = catalogue.fetch(target, limit, mirror)
        say(f"{counted(len(folders), 'task')} of {target.partition('/')[0]} in:")
        print(folders[0].parent, flush=True)


def examples(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Where to put them.")] = Path(
        "examples"
    ),
) -> None:
    """Copy the example agents, sweep and projections into ./examples, to run or to edit.

    Examples:
      scoreledger examples
    """
    from scoreledger.api.examples import copy_examples

    copied, kept = copy_examples(folder)
    if kept:
        warn(f"kept your own {listed(kept)}")
    say(f"copied {counted(len(copied), 'file')} to {folder}; try one with:")
    command = shlex.quote(shlex.join(["python3", str(folder / "hill_climb.py")]))
    print(f"scoreledger run circle-packing --local --command {command}")


def task() -> None:
    """Write a task, and check it.

    Examples:
      scoreledger task new tasks/my-task
      scoreledger task check my-task
    """


def new(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Such as tasks/my-task.")],
    source: Annotated[
        str | None, typer.Option("--from", metavar="TASK", help="Copy this task instead.")
    ] = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Start a task from a template that already passes `task check`.

    Examples:
      scoreledger task new tasks/my-task
      scoreledger task new tasks/my-tour --from tsp-tour
    """
    from scoreledger.api.tasks import new_task

    new_task(folder, source, context.obj, warn)
    first = "" if source else f"{folder / 'README.md'} says what to change; "
    say(f"made {folder}: {first}check it with: scoreledger task check {shlex.quote(str(folder))}")


def check(
    context: typer.Context,
    targets: Annotated[
        list[str], typer.Argument(metavar="TASK", help="Names from `list`, or folders.")
    ],
    env: Annotated[
        str | None,
        typer.Option(
            "--env", "-e", metavar="NAME", help="The sandbox. Default: docker, or else bubblewrap."
        ),
    ] = None,
    env_args: o.EnvArgs = None,
    local: o.Local = False,
    runs: Annotated[
        int,
        typer.Option(
            min=2, max=100, metavar="N", help="Runs of the oracle, to find a flaky verifier."
        ),
    ] = 3,
    reward: o.Reward = None,
    concurrent: o.Concurrent = None,
    lab: Annotated[
        str | None,
        typer.Option("--lab", metavar="FOLDER", help="Keep the reference's episode in this lab."),
    ] = None,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Check that the oracle passes, doing nothing fails, scores repeat and no test leaks.

    For a task with a scorer, it also submits junk and the task's declared cheats. It exits with 1
    if a check fails.

    Examples:
      scoreledger task check my-task
      scoreledger task check 'circle-*' --env bubblewrap
    """
    from scoreledger.api.task_check.declared_checks import Finding
    from scoreledger.api.task_check.run import TaskCheck
    from scoreledger.cli.signals import INTERRUPTED, until_interrupted
    from scoreledger.runner.executors.selection import ExecutorChoice

    choice = ExecutorChoice(local, False, env, o.harbor_settings(env_args, None, None))
    checking = TaskCheck(
        targets, choice, lab, concurrent, context.obj, say, runs=runs, reward=reward
    )
    if (findings := until_interrupted(checking.run())) is None:
        raise typer.Exit(INTERRUPTED)
    lines = [(one.task, one.question or one.check, one.result, one.detail) for one in findings]
    show(Rows(Finding._fields, findings), output, for_people=Rows(Finding._fields[:-1], lines))
    failed = sum(finding.result == "fail" for finding in findings)
    passed = sum(finding.result == "pass" for finding in findings)
    say(f"{counted(passed, 'check')} passed, and {failed or 'none'} failed")
    raise typer.Exit(int(bool(failed)))

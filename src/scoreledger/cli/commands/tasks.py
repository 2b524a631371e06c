"""The commands for tasks: list, fetch, task new and task check."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say
from scoreledger.errors import InputError
from scoreledger.text import counted

if TYPE_CHECKING:
    from scoreledger.projections.rows import Record
    from scoreledger.runner.tasks.benchmarks import CachedBenchmark


_TASK_COLUMNS = ("task", "judged", "description")
_BENCHMARK_COLUMNS = ("tasks", "fetched", "licence", "needs")


def list_(
    context: typer.Context,
    pattern: Annotated[
        str, typer.Argument(metavar="[GLOB]", help="Such as cl-bench or 'circle-*'.")
    ] = "*",
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """List the tasks in ./tasks, those built in, and the benchmarks.

    Examples:
      scoreledger list
      scoreledger list 'circle-*'
    """
    from scoreledger.cli.render.formats import is_for_people, show
    from scoreledger.projections.rows import Rows
    from scoreledger.runner.tasks.catalogue import Catalogue, matching

    catalogue, pattern = Catalogue(context.obj), pattern.strip().strip("/")
    folders = catalogue.tasks()
    tasks = [_task_record(name, folders[name]) for name in matching(folders, pattern)]
    benchmarks = [
        _benchmark_record(catalogue.benchmarks[name])
        for name in matching(catalogue.benchmarks, pattern.partition("/")[0])
    ]
    if not (tasks or benchmarks):
        raise InputError(f"no task or benchmark matches {pattern!r}: leave it out to see them all")
    if not is_for_people(output):
        columns = [*_TASK_COLUMNS, "kind", *_BENCHMARK_COLUMNS, "commit", "folder"]
        show(Rows.of(columns, (dict.fromkeys(columns) | one for one in tasks + benchmarks)), output)
        return
    if tasks:
        show(Rows.of(_TASK_COLUMNS, tasks), output)
    if benchmarks:
        print(end="\n" if tasks else "")
        named = [one | {"benchmark": one["task"]} for one in benchmarks]
        show(Rows.of(["benchmark", *_BENCHMARK_COLUMNS], named), output)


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
    """Download a benchmark's tasks, and print their folder. A run does this by itself.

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


def _task_record(name: str, folder: Path) -> "Record":
    from scoreledger.runner.tasks.task_toml import read_task_toml

    record = {"task": name, "kind": "task", "folder": str(folder)}
    try:
        declared = read_task_toml(folder)
    except InputError as error:
        return record | {"judged": None, "description": f"broken: {error}"}
    return record | {"judged": declared.rules is not None, "description": declared.description}


def _benchmark_record(cached: "CachedBenchmark") -> "Record":
    given, fetched = cached.benchmark, len(cached.fetched())
    return {
        "task": cached.name,
        "kind": "benchmark",
        "description": given.description,
        "tasks": len(cached.names) or given.tasks,
        "fetched": fetched,
        "licence": given.licence,
        "needs": given.needs,
        "commit": cached.pin.commit,
        "folder": str(cached.folder) if fetched else None,
    }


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
        str | None, typer.Option("--from", metavar="TASK", help="Copy this one instead.")
    ] = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Start a task from a template that already passes `task check`.

    Examples:
      scoreledger task new tasks/my-task
      scoreledger task new tasks/my-tour --from tsp-tour
    """
    from scoreledger.runner.tasks.catalogue import BUILT_IN, Catalogue
    from scoreledger.runner.tasks.template import TEMPLATE, copy_task

    original, *others = Catalogue(context.obj).resolve(source) if source else [TEMPLATE]
    if others:
        raise InputError(f"{source} holds {len(others) + 1} tasks: name one to copy")
    copy_task(original, folder)
    if (BUILT_IN / folder.name / "task.toml").is_file():
        say(f"warning: here the name {folder.name} may now mean this task, and not the built-in")
    first = "" if source else f"{folder / 'README.md'} says what to change; "
    say(f"made {folder}: {first}check it with: scoreledger task check {shlex.quote(str(folder))}")


def check(
    context: typer.Context,
    targets: Annotated[
        list[str], typer.Argument(metavar="TASK", help="Names from `list`, or folders.")
    ],
    env: Annotated[
        str | None,
        typer.Option("--env", "-e", metavar="NAME", help="By default docker, or else bubblewrap."),
    ] = None,
    env_args: o.EnvArgs = None,
    local: o.Local = False,
    concurrent: o.Concurrent = None,
    lab: Annotated[
        str | None,
        typer.Option("--lab", metavar="FOLDER", help="Keep the reference's episode in this lab."),
    ] = None,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Check a task's reference, its cheats and its scorer, and that nothing hidden leaks.

    Examples:
      scoreledger task check my-task
      scoreledger task check 'circle-*' --env bubblewrap
    """
    from scoreledger.api.task_check.check import TaskCheck, any_sandbox
    from scoreledger.api.task_check.findings import Finding
    from scoreledger.cli import flags
    from scoreledger.cli.render.formats import show
    from scoreledger.cli.signals import INTERRUPTED, until_interrupted
    from scoreledger.projections.rows import Rows
    from scoreledger.runner.executors.selection import ExecutorChoice
    from scoreledger.runner.tasks.catalogue import Catalogue

    catalogue = Catalogue(context.obj)
    named = [folder.resolve() for target in targets for folder in catalogue.resolve(target)]
    env = env if env or local else any_sandbox()
    executor = ExecutorChoice(
        local, False, env, flags.harbor_settings(env_args, None, None)
    ).executor()
    review = TaskCheck(list(dict.fromkeys(named)), executor, lab, concurrent, say)
    if not until_interrupted(review.run()):
        raise typer.Exit(INTERRUPTED)
    show(Rows(Finding._fields, review.findings), output)
    failed = sum(finding.result == "fail" for finding in review.findings)
    passed = sum(finding.result == "pass" for finding in review.findings)
    say(f"{counted(passed, 'check')} passed, and {failed or 'none'} failed")
    raise typer.Exit(int(bool(failed)))

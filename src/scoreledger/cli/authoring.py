"""Commands for whoever writes a task: task new and task check."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.text import counted, say
from scoreledger.ledger.errors import InputError


def new(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Such as tasks/my-task.")],
    source: Annotated[
        str | None, typer.Option("--from", metavar="TASK", help="Copy this one instead.")
    ] = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Start a task from a template that already passes `task check`."""
    from scoreledger.runner.task.catalogue import BUILT_IN, Catalogue
    from scoreledger.runner.task.template import TEMPLATE, copy_task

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
    """Check a task's reference, its cheats and its scorer, and that nothing hidden leaks."""
    from scoreledger.api.checking.findings import Finding
    from scoreledger.api.checking.review import Review, any_sandbox
    from scoreledger.cli import flags
    from scoreledger.cli.formats import show
    from scoreledger.cli.interruption import INTERRUPTED, until_interrupted
    from scoreledger.projections.rows import Rows
    from scoreledger.runner.executors.choice import Choice
    from scoreledger.runner.task.catalogue import Catalogue

    catalogue = Catalogue(context.obj)
    named = [folder.resolve() for target in targets for folder in catalogue.resolve(target)]
    env = env if env or local else any_sandbox()
    executor = Choice(local, False, env, flags.harbor_settings(env_args, None, None)).executor()
    review = Review(list(dict.fromkeys(named)), executor, lab, concurrent, say)
    if not until_interrupted(review.run()):
        raise typer.Exit(INTERRUPTED)
    show(Rows(Finding._fields, review.findings), output)
    failed = sum(finding.result == "fail" for finding in review.findings)
    passed = sum(finding.result == "pass" for finding in review.findings)
    say(f"{counted(passed, 'check')} passed, and {failed or 'none'} failed")
    raise typer.Exit(int(bool(failed)))

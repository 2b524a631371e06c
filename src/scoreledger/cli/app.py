"""The commands, in the order that --help lists them."""

from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import reading, reporting, viewing
from scoreledger.cli.commands import correct, export, import_, operate, prove, run, snapshot, tasks
from scoreledger.cli.commands import tasks as authoring
from scoreledger.cli.commands.status import status
from scoreledger.cli.examples import EXAMPLES


def _examples(path: str) -> str:
    return "\n  ".join(["\b\nExamples:", *EXAMPLES[path]])  # \b keeps the lines from being wrapped


app = typer.Typer(
    epilog=_examples(""),
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"scoreledger {version('scoreledger')}")
        raise typer.Exit


@app.callback()
def _global_options(
    context: typer.Context,
    tasks_dir: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Find tasks here, not in ./tasks.")
    ] = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Agent evaluations that can be proved, resumed and queried."""
    context.obj = tasks_dir


for command in (
    *(tasks.list_, tasks.fetch),
    *(run.run, run.sweep, run.stream),
    *(run.resume, status, run.cancel, run.fork),
    *(reporting.report, reporting.failures, reporting.compare, reading.sql, reading.log),
    *(viewing.view, operate.trust),
    *(prove.key, prove.checkpoint, prove.verify, prove.audit),
    *(correct.dispute, correct.regrade, correct.exclude, correct.redact),
    *(export.export, import_.import_),
    *(operate.configure, operate.serve, operate.worker, operate.doctor),
):
    name = command.__name__.rstrip("_")
    app.command(name, epilog=_examples(name))(command)

for name, summary, commands in (
    ("task", "Write a task, and check it.", (authoring.new, authoring.check)),
    ("snapshot", "Write out or compare an episode's files.", (snapshot.write, snapshot.diff)),
):
    group = typer.Typer(help=summary, epilog=_examples(name), rich_markup_mode=None)
    for member in commands:
        group.command(epilog=_examples(f"{name} {member.__name__}"))(member)
    app.add_typer(group, name=name)

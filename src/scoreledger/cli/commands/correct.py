"""The commands that correct by appending to the log: dispute, exclude, regrade and redact."""

import sys
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say, show, warn
from scoreledger.errors import InputError
from scoreledger.projections.query_result import Rows
from scoreledger.text import counted, number, printable

Episodes = Annotated[
    list[str], typer.Argument(metavar="EPISODE...", help="Each by the start of its id.")
]
Reason = Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why. It stays on the log.")]
Author = Annotated[
    str | None,
    typer.Option(
        "--author", envvar="SCORELEDGER_AUTHOR", metavar="NAME", help="By default, your login name."
    ),
]


def dispute(
    episodes: Episodes,
    reason: Reason,
    settle: Annotated[bool, typer.Option("--settle", help="End the dispute.")] = False,
    author: Author = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Mark results as disputed. They still count.

    Examples:
      scoreledger dispute 5d6708cc --reason "a circle lies outside the square"
      scoreledger dispute 5d6708cc --settle --reason "upheld"
    """
    from scoreledger.api import corrections as api
    from scoreledger.lab.location import lab_at

    ids = api.dispute(lab_at(lab), episodes, reason=reason, author=author, settle=settle)
    say_of_each(ids, "is no longer disputed" if settle else "is disputed, until `dispute --settle`")


def exclude(
    episodes: Episodes,
    reason: Reason,
    undo: Annotated[bool, typer.Option("--undo", help="Let them count again.")] = False,
    author: Author = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Take results out of every mean. Reports still show them.

    Examples:
      scoreledger exclude 5d6708cc --reason "the disk filled up while it ran"
      scoreledger exclude 5d6708cc --undo --reason "that was another machine"
    """
    from scoreledger.api import corrections as api
    from scoreledger.lab.location import lab_at

    result = api.exclude(lab_at(lab), episodes, reason=reason, author=author, undo=undo)
    say_of_each(result.unchanged, "is not excluded" if undo else "was excluded already")
    say_of_each(result.changed, "counts again" if undo else "is excluded, until `exclude --undo`")


def regrade(
    context: typer.Context,
    task: Annotated[str, typer.Option("--task", metavar="TASK", help="The fixed task.")],
    reason: Reason,
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SWEEP or EPISODE]...", help="By default, all episodes of that task's name."
        ),
    ] = None,
    author: Author = None,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Score finished work again with a fixed task. No model is called.

    It scores every submission, chooses again which one counts, and grades that. An episode keeps
    its grade if that submission was redacted, or the scorer fails on it. Other redacted submissions
    get a null score.

    Each episode is regraded whole or not at all, so if you stop it, run it again for the rest. It
    fails if no episode can be regraded.

    Examples:
      scoreledger regrade nightly --task my-task --reason "check the bounds"
    """
    from scoreledger.api import regrade as api
    from scoreledger.cli.execute_plan import confirm_trust
    from scoreledger.lab.location import lab_at
    from scoreledger.ledger.fold.lookup import short

    result = api.regrade(
        lab_at(lab),
        names or (),
        task=task,
        reason=reason,
        author=author,
        tasks_dir=context.obj,
        confirm=confirm_trust,
        progress=say,
        warn=warn,
    )
    if result.changes or output != o.Format.TABLE:
        for_people = Rows(
            ("episode", "task", "was", "now"),
            [
                (short(id_), name, number(old), number(new))
                for id_, name, old, new in result.changes
            ],
        )
        show(Rows(api.GradeChange._fields, result.changes), output, for_people=for_people)
    if not result.complete:
        raise typer.Exit(1)


def redact(
    episode: Annotated[
        str | None, typer.Argument(metavar="[EPISODE]", help="For --submission.")
    ] = None,
    submission: Annotated[
        list[int] | None,
        typer.Option(metavar="N", min=0, help="This submission of EPISODE, and the notes on it."),
    ] = None,
    containing: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT", help="Everything that holds this text. - reads lines from stdin."
        ),
    ] = None,
    secret: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID,...", help="Everything that holds these secrets that `export` found."
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what it would redact. Log nothing.")
    ] = False,
    reason: Reason = "",
    author: Author = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Withhold a leaked secret from every table, bundle and copy. It cannot be undone.

    --containing searches submissions, model calls, scorers' notes, agents' output and scripts,
    snapshots and tasks. Equal content is stored once, so it goes from every episode that has it.
    The text is also masked in the lab's logs/ and work/.

    The store keeps the bytes until `gc`. You cannot fork from a redacted file.

    Examples:
      scoreledger redact --containing - --dry-run < token.txt
      scoreledger redact 5d6708cc --submission 7 --reason "personal data"
    """
    from scoreledger.api import redact as api
    from scoreledger.api.verify import short_ids
    from scoreledger.lab.location import lab_at

    texts = [] if containing is None else _stdin_lines() if containing == "-" else [containing]

    def announce(found: api.RedactResult) -> None:
        say("it is in:")
        for what, count in found.payloads.items():
            print(printable(what + (f" ({count:,} payloads)" if count > 1 else "")))
        for path in found.files:
            print(printable(f"the lab's {path}"))
        say(
            "an audit cannot recompute a score that rests on a redacted submission, "
            "scorer or artifact"
        )
        if submission and not (texts or secret):
            say(
                "a copy that differs by a byte, as in a snapshot, stays: "
                "--containing TEXT finds those"
            )

    result = api.redact(
        lab_at(lab),
        episode,
        submissions=submission or (),
        containing=texts,
        secrets=secret or (),
        reason=reason,
        author=author,
        dry_run=dry_run,
        announce=announce,
        warn=warn,
    )
    scope = f"{counted(sum(result.payloads.values()), 'payload')} of {short_ids(result.episodes)}"
    if not result.payloads:
        scope = counted(len(result.files), "file")
    if dry_run:
        say(f"this would redact {scope}. Nothing was logged.")
        return
    say(f"redacted {scope}. No table or bundle shows them now.")


def _stdin_lines() -> list[str]:
    """A secret need not be valid UTF-8, and its bytes must be found as they are."""
    from scoreledger.files import decode_text

    try:
        text = decode_text(sys.stdin.buffer.read(), "surrogateescape")
    except UnicodeDecodeError as error:
        raise InputError(
            "stdin begins as UTF-16 does, and is cut short: save it as UTF-8"
        ) from error
    return list(filter(None, map(str.strip, text.splitlines())))


def say_of_each(episodes: list[str], news: str) -> None:
    from scoreledger.ledger.fold.lookup import short

    for id_ in episodes:
        say(f"episode {short(id_)} {news}")

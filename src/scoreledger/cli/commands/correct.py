"""Commands that correct by appending: dispute, exclude, regrade and redact."""

from typing import TYPE_CHECKING, Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say
from scoreledger.errors import InputError

if TYPE_CHECKING:
    from scoreledger.lab.folder import LabFolder
    from scoreledger.ledger.fold.lab import LabState

_SHORTEST_TEXT = 4

Episodes = Annotated[
    list[str], typer.Argument(metavar="EPISODE...", help="Each by the start of its id.")
]
Reason = Annotated[
    str, typer.Option("--reason", metavar="TEXT", help="Why. It stays on the log for ever.")
]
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
    from scoreledger.cli.statement import Statement
    from scoreledger.judge import protocol as p
    from scoreledger.ledger import events as ev
    from scoreledger.ledger.fold.lookup import short
    from scoreledger.runner.lab_session import ask_judge

    said = Statement.of(author, reason)
    folder, state, chosen = _finished(lab, episodes)
    if settle and (calm := [id_ for id_ in chosen if not state.episodes[id_].is_disputed]):
        raise InputError(f"episode {short(calm[0])} has no open dispute to settle")
    ask_judge(folder, [p.Dispute(id_, ev.Dispute(*said.fields(), not settle)) for id_ in chosen])
    _tell(chosen, "is no longer disputed" if settle else "is disputed, until `dispute --settle`")


def exclude(
    episodes: Episodes,
    reason: Reason,
    undo: Annotated[bool, typer.Option("--undo", help="Let them count again.")] = False,
    author: Author = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Take results out of every mean. Reports still show them.

    Examples:
      scoreledger exclude 5d6708cc --reason "the agent read the answers"
      scoreledger exclude 5d6708cc --undo --reason "it did not"
    """
    from scoreledger.cli.statement import Statement
    from scoreledger.judge import protocol as p
    from scoreledger.ledger import events as ev
    from scoreledger.runner.lab_session import ask_judge

    said = Statement.of(author, reason)
    folder, state, chosen = _finished(lab, episodes)
    same = [id_ for id_ in chosen if state.episodes[id_].is_excluded != undo]
    _tell(same, "is not excluded" if undo else "was excluded already")
    if due := [id_ for id_ in chosen if id_ not in same]:
        ask_judge(folder, [p.Exclude(id_, ev.Exclusion(*said.fields(), not undo)) for id_ in due])
    _tell(due, "counts again" if undo else "is excluded, until `exclude --undo`")


def regrade(
    context: typer.Context,
    task: Annotated[
        str, typer.Option("--task", metavar="TASK", help="The task with its scorer mended.")
    ],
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
    """Score what was submitted again, by a mended scorer. No agent runs.

    Examples:
      scoreledger regrade nightly --task my-task --reason "check the bounds"
    """
    from scoreledger.cli.foreground import confirm_trust
    from scoreledger.cli.regrading import regrade_episodes
    from scoreledger.cli.statement import Statement
    from scoreledger.lab.location import lab_at
    from scoreledger.runner.tasks.catalogue import Catalogue
    from scoreledger.runner.tasks.task import load_task

    said = Statement.of(author, reason)
    folder, *others = Catalogue(context.obj).resolve(task)
    if others:
        raise InputError(f"{task} holds {len(others) + 1} tasks: regrade by one at a time")
    (place := lab_at(lab)).must_exist()
    confirm_trust(place)
    if not regrade_episodes(lab, names or [], load_task(folder), said, output):
        raise typer.Exit(1)


def redact(
    episode: Annotated[
        str | None, typer.Argument(metavar="[EPISODE]", help="For --submission.")
    ] = None,
    submission: Annotated[
        list[int] | None, typer.Option(metavar="N", min=0, help="Its submission of this number.")
    ] = None,
    containing: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT", help="All in the lab that holds this text. - is each line of stdin."
        ),
    ] = None,
    secret: Annotated[
        list[str] | None,
        typer.Option(metavar="ID,...", help="All that holds these, which `export` has found."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would go. Log nothing.")
    ] = False,
    reason: Reason = "",
    author: Author = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Withhold a leaked secret from every table, bundle and copy. It cannot be undone.

    Examples:
      scoreledger redact --containing - --dry-run < token.txt
      scoreledger redact 5d6708cc --submission 7 --reason "personal data"
    """
    import sys

    from scoreledger.cli.redacting import redact_payloads
    from scoreledger.cli.secret_check import read_secret_ids
    from scoreledger.cli.statement import Statement

    said = None if dry_run else Statement.of(author, reason)
    texts = [] if containing is None else [containing]
    if containing == "-":
        lines = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape").splitlines()
        texts = list(filter(None, map(str.strip, lines)))
    secrets = read_secret_ids(secret, "--secret")
    if bool(episode) != bool(submission) or not (episode or texts or secrets):
        raise InputError(
            "name what to redact: EPISODE --submission N, or for the whole lab --containing TEXT "
            "or --secret ID"
        )
    if any(len(text) < _SHORTEST_TEXT for text in texts):
        raise InputError(f"a text of under {_SHORTEST_TEXT} characters would match nearly all")
    if said and any(text in part for text in texts for part in said):
        raise InputError("the author and reason can never be redacted, so must not quote the text")
    redact_payloads(lab, episode, submission or [], texts, secrets, said)


def _finished(lab: str, names: list[str]) -> "tuple[LabFolder, LabState, list[str]]":
    from scoreledger.lab.location import lab_at
    from scoreledger.lab.reader import read_lab
    from scoreledger.ledger.fold.lookup import find_episode, short

    state = read_lab(folder := lab_at(lab)).state
    chosen = list(dict.fromkeys(find_episode(state, name) for name in names))
    if unfinished := [id_ for id_ in chosen if not state.episodes[id_].is_sealed]:
        raise InputError(
            f"episode {short(unfinished[0])} has not finished, so it has no result yet"
        )
    return folder, state, chosen


def _tell(episodes: list[str], news: str) -> None:
    from scoreledger.ledger.fold.lookup import short

    for id_ in episodes:
        say(f"episode {short(id_)} {news}")

"""The commands that look into transcripts: review, search, dismiss and disqualify."""

from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.commands.correct import Author, Episodes, Reason, say_of_each
from scoreledger.cli.render.output import is_for_people, say, show, warn
from scoreledger.errors import InputError

_MATCHES_SHOWN = 30


def review(
    name: Annotated[
        str | None, typer.Argument(metavar="[SWEEP]", help="Only this sweep, job or episode.")
    ] = None,
    episodes: Annotated[
        bool, typer.Option("--episodes", help="A row for each episode, not each flag.")
    ] = False,
    model: Annotated[
        str | None,
        typer.Option("--model", "-m", metavar="NAME", help="A model to read rewarded transcripts."),
    ] = None,
    rubric: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Text that tells the model what to flag.")
    ] = None,
    max_cost: Annotated[
        str | None, typer.Option(metavar="USD", help="The model's cap, over all runs (default 5).")
    ] = None,
    price: Annotated[
        str | None, typer.Option(metavar="IN,OUT", help="The model's dollars per million tokens.")
    ] = None,
    context: Annotated[
        int | None,
        typer.Option(
            min=1000,
            max=10**7,
            metavar="TOKENS",
            help="The model's context size (default 100,000).",
        ),
    ] = None,
    concurrent: o.Concurrent = None,
    reward: o.Reward = None,
    as_of: o.AsOf = None,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Flag signs of cheating in what agents did. A flag changes no score.

    It exits with 0 even if there are flags, and with 3 if --model leaves transcripts unread. JSON
    and CSV give the table `flags`.

    Importing a job again does not add trajectories that were missing at first. Import it into a new
    lab to review those.

    Examples:
      scoreledger review
      scoreledger review nightly --model anthropic/claude-sonnet-5-5 --max-cost 20
    """
    from scoreledger.api.review import flags as api
    from scoreledger.cli.render.review import explain_flags, say_what_is_unreviewed, show_episodes

    if model is None and any((rubric, max_cost, price, context, concurrent)):
        raise InputError("that option is for a review by a model: add --model NAME")
    if model is not None and as_of:
        raise InputError("--model reads the lab as it is now: leave out --as-of")
    found, code = api.review(lab, name, reward=reward, as_of=as_of, warn=warn), 0
    if model is not None:
        from scoreledger.api.review.by_model import ReviewSettings, review_by_model
        from scoreledger.cli.signals import INTERRUPTED, until_interrupted
        from scoreledger.lab.location import lab_at

        settings = ReviewSettings.of(model, rubric, max_cost, price, context, concurrent)
        reading = review_by_model(lab_at(lab), found, settings, say)
        if (run := until_interrupted(reading, stopping="logging the model's last calls")) is None:
            say("interrupted: run the same command to continue")
            raise typer.Exit(INTERRUPTED)
        if why := run.why_unfinished:
            warn(why)
        found = api.review(lab, name, reward=reward, as_of=None, warn=lambda _: None)
        code = 3 if why else 0
    if episodes:
        show_episodes(found, output)
    elif is_for_people(output):
        explain_flags(found, output)
    else:
        show(found.flags, output)
        say_what_is_unreviewed(found)
    raise typer.Exit(code)


def search(
    pattern: Annotated[str, typer.Argument(metavar="PATTERN", help="A regular expression (RE2).")],
    role: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only command, output, model, reasoning or prompt."),
    ] = None,
    sweep: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this sweep, job or episode.")
    ] = None,
    context: Annotated[
        int,
        typer.Option("--context", "-C", min=0, max=20, metavar="N", help="Messages on each side."),
    ] = 1,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=10**9,
            metavar="N",
            help="The most matches to print. A table has 30 by default.",
        ),
    ] = None,
    fixed: Annotated[
        bool, typer.Option("--fixed", "-F", help="Treat PATTERN as plain text.")
    ] = False,
    match_case: Annotated[bool, typer.Option("--match-case", help="Match letter case.")] = False,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Search all transcripts.

    Examples:
      scoreledger search "git (log|show)" --role command
      scoreledger search "permission denied" --sweep nightly --context 2
    """
    from scoreledger.api.open_tables import open_database
    from scoreledger.api.review import transcripts as api
    from scoreledger.cli.render.review import show_matches

    found = api.search(
        open_database(lab, warn=warn),
        pattern,
        name=sweep,
        roles=role or (),
        context=context,
        limit=limit or (_MATCHES_SHOWN if is_for_people(output) else None),
        is_fixed=fixed,
        match_case=match_case,
    )
    show_matches(found, output)


def dismiss(
    flags: Annotated[
        list[str], typer.Argument(metavar="FLAG...", help="Or an episode, for all its flags.")
    ],
    reason: Reason,
    undo: Annotated[bool, typer.Option("--undo", help="Open them again.")] = False,
    author: Author = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Close flags that show no cheating.

    Examples:
      scoreledger dismiss 5d6708cc-3fa1b2 --reason "the task names it"
    """
    from scoreledger.api.review import flags as api
    from scoreledger.lab.location import lab_at

    changed = api.dismiss(lab_at(lab), flags, reason=reason, author=author, undo=undo, warn=warn)
    for flag_id in changed:
        say(f"flag {flag_id} is {'no longer dismissed' if undo else 'dismissed'}")
    if not changed:
        say("none of those is dismissed" if undo else "all of those were dismissed already")


def disqualify(
    episodes: Episodes,
    reason: Reason,
    undo: Annotated[bool, typer.Option("--undo", help="Give them their scores back.")] = False,
    author: Author = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Count results as failures, for cheating. Their old scores stay visible.

    The episode's flags become `upheld`, but it need not have any. `original_reward` keeps its old
    score.

    Examples:
      scoreledger disqualify 5d6708cc --reason "it ran the solution"
      scoreledger disqualify 5d6708cc --undo --reason "it was told to"
    """
    from scoreledger.api import corrections as api
    from scoreledger.lab.location import lab_at

    result = api.disqualify(lab_at(lab), episodes, reason=reason, author=author, undo=undo)
    say_of_each(result.unchanged, "is not disqualified" if undo else "was disqualified already")
    news = "has its score back" if undo else "counts as a failure, until `disqualify --undo`"
    say_of_each(result.changed, news)

"""The commands that show results: status, report, failures, compare, sql, log, call and view."""

import os
import re
import signal
import sys
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from scoreledger.cli import options as o
from scoreledger.cli.render.output import is_for_people, printing_to, say, show, table_of, warn
from scoreledger.errors import InputError

Sweep = Annotated[
    str | None, typer.Option("--sweep", metavar="NAME", help="Only this sweep, stream or job.")
]
OutputFile = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Write to this file. Its suffix sets the format."
    ),
]
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?%?")
_GATE_EXIT_CODES = {"passed": 0, "failed": 1, "undecided": 3}
_SIDE = "A sweep, arm, agent or model, or NAME=VALUE. Commas join several."
_SILENT_SEC = 2.0  # before `view` says why the address has not come yet


class ReportFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"
    HTML = "html"
    JUNIT = "junit"


class CompareFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"
    JUNIT = "junit"


class WithOptionalMargin(TyperCommand):
    """Typer has no option whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        filled = [
            f"{word}=0" if word == "--fail-if-worse" and not _NUMBER.fullmatch(after) else word
            for word, after in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().parse_args(ctx, filled)


def _format_of[F: StrEnum](output: Path | None, formats: type[F]) -> F:
    suffix = output.suffix.lower()[1:] if output else ""
    name = {"md": "markdown", "xml": "junit"}.get(suffix, suffix)
    return formats(name if name in formats else "table")


def status(
    name: Annotated[
        str | None, typer.Argument(metavar="[SWEEP]", help="List this sweep's episodes.")
    ] = None,
    episodes: Annotated[bool, typer.Option("--episodes", help="List all episodes.")] = False,
    workers: Annotated[
        bool, typer.Option("--workers", help="List the workers of a lab at a URL.")
    ] = False,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Show the progress of each sweep or episode.

    JSON and CSV also list plans that were replaced, with `is_current` false, and count the episodes
    `to_retry`.

    Examples:
      scoreledger status
      scoreledger status nightly --format json
    """
    from scoreledger.cli.render.status import show_cluster, show_status, show_workers

    if workers:
        from scoreledger.api.cluster import ask_cluster

        show_workers(ask_cluster(lab), output)
        return
    from scoreledger.api import status as api

    found = api.status(lab, name, episodes=episodes, warn=warn)
    show_status(found, output)
    if found.of == "sweeps" and "://" in lab and is_for_people(output):
        from scoreledger.api.cluster import NoJudgeError, ask_cluster

        try:
            show_cluster(ask_cluster(lab), output)
        except NoJudgeError as error:
            warn(str(error))


def report(
    kind: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only episode, trace, headline, models or a projection."),
    ] = None,
    sweep: Sweep = None,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="K=V", help="Only the episodes with this tag.")
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="TAG", help="Group by this tag as well.")
    ] = None,
    reward: o.Reward = None,
    as_of: o.AsOf = None,
    lab: o.Lab = o.DEFAULT_LAB,
    form: Annotated[
        ReportFormat | None,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="markdown is a score card, and html the dashboard as one file.",
        ),
    ] = None,
    output: OutputFile = None,
    fail_under: Annotated[
        str | None,
        typer.Option(
            metavar="X",
            help="Exit with 1 if a headline's mean is under X, or 3 if too little ran to tell.",
        ),
    ] = None,
    allow: o.Allow = None,
) -> None:
    """Print scores, headlines and your own projections.

    Results get separate rows if they differ in task content, regrade, arm, agent, model, settings,
    budget, isolation or evidence. So do forks, and a stream's steps after different tasks. A
    regraded task is called `TASK@FIRST>FIXED`, by its digests.

    --kind trace gives the count, mean and best of submissions, and --kind models gives calls,
    tokens and dollars. JSON and CSV have headlines only with --kind headline.

    Examples:
      scoreledger report --sweep nightly --by suite --format csv
      scoreledger report --sweep nightly --fail-under 0.8 --output junit.xml
      scoreledger report --format html --output report.html
    """
    from scoreledger.api import reports as api
    from scoreledger.cli.render.gate import with_verdicts
    from scoreledger.cli.render.report import show_kind, show_projections, show_report
    from scoreledger.lab.reader import Source

    form = form or _format_of(output, ReportFormat)
    least = None if fail_under is None else api.parse_score(fail_under, "--fail-under")
    if kind and form == ReportFormat.JUNIT:
        raise InputError("--format junit has a test for each episode: leave out --kind")
    if kind and form == ReportFormat.HTML:
        raise InputError("--format html has every kind of result: leave out --kind")
    tags, splits = tuple(tag or ()), tuple(dict.fromkeys(by or ()))
    is_published = not kind and form in (ReportFormat.HTML, ReportFormat.MARKDOWN)
    with printing_to(output):
        found = api.report(
            lab,
            sweep,
            tags,
            splits,
            reward=reward,
            as_of=as_of,
            for_others=is_published,
            allow=allow or (),
            warn=warn,
        )
        gate = None if least is None else found.gate(least)
        with with_verdicts(gate, form, output):
            if form == ReportFormat.HTML:
                from scoreledger.dashboard.html_report import html_report
                from scoreledger.dashboard.page_context import Route

                home = Route(sweep=sweep, tag=tags, by=splits)
                sys.stdout.buffer.write(html_report(Source.at(lab), found.database, home).encode())
            elif form == ReportFormat.JUNIT:
                from scoreledger.cli.render.junit import print_report

                print_report(found, gate)
            elif is_published:
                from scoreledger.api.score_card import score_card
                from scoreledger.cli.render.score_card import print_score_card

                print_score_card(score_card(Source.at(lab), found, tags), tags)
            elif kind is not None:
                show_kind(found, found.kind_named(kind), o.Format(form))
            else:
                show_report(found, o.Format(form))
                if form == ReportFormat.TABLE:
                    show_projections(found, o.Format.TABLE)
    if gate is not None:
        raise typer.Exit(_GATE_EXIT_CODES[gate.outcome])


def failures(
    sweep: Sweep = None,
    category: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this category, with all its episodes.")
    ] = None,
    summary: Annotated[
        bool, typer.Option("--summary", help="A row for each category, not each episode.")
    ] = False,
    reward: o.Reward = None,
    as_of: o.AsOf = None,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Say why episodes failed, and what to fix first.

    It quotes the line that decided each episode's category, or with --category every line that
    matched. JSON and CSV give the table `failures`.

    Examples:
      scoreledger failures
      scoreledger failures --sweep nightly --category provider
    """
    from scoreledger.api import reports as api
    from scoreledger.cli.render.failures import explain_failures

    found = api.failures(lab, sweep, category, reward=reward, as_of=as_of, warn=warn)
    if is_for_people(output):
        explain_failures(found, output, summary=summary)
    else:
        show(found.categories if summary else found.episodes, output)


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help=_SIDE)],
    b: Annotated[str, typer.Argument(metavar="B", help="The other side.")],
    tasks: Annotated[bool, typer.Option("--tasks", help="A row for each task.")] = False,
    on: Annotated[
        str | None,
        typer.Option(metavar="TABLE.COLUMN", help="Compare this column instead of the reward."),
    ] = None,
    fair: Annotated[
        bool,
        typer.Option(
            "--fair/--as-harbor",
            help="Leave out failures that were not the agent's fault, or count as Harbor does.",
        ),
    ] = True,
    fail_if_worse: Annotated[
        str | None,
        typer.Option(
            metavar="[MARGIN]",
            help="Exit with 1 if the data show that B is worse, by more than MARGIN if you give "
            "one, or 3 if too little ran to tell.",
        ),
    ] = None,
    reward: o.Reward = None,
    as_of: o.AsOf = None,
    lab: o.Lab = o.DEFAULT_LAB,
    form: Annotated[
        CompareFormat | None,
        typer.Option("--format", case_sensitive=False, help="markdown suits a pull request."),
    ] = None,
    output: OutputFile = None,
) -> None:
    """Say whether B is better than A, and at what cost.

    Examples:
      scoreledger compare nightly,agent=codex nightly,agent=steady --tasks
      scoreledger compare short long --on commands.n
      scoreledger compare main change --fail-if-worse 0.02 -o comment.md
    """
    from scoreledger.api import reports as api
    from scoreledger.cli.render.comparison import show_comparison
    from scoreledger.cli.render.gate import with_verdicts

    form = form or _format_of(output, CompareFormat)
    if on is not None and form == CompareFormat.JUNIT:
        raise InputError("--format junit cannot know whether more of a column is worse: drop --on")
    with printing_to(output):
        found = api.compare(
            lab,
            a,
            b,
            as_harbor=not fair,
            fail_if_worse=fail_if_worse,
            on=on,
            reward=reward,
            as_of=as_of,
            warn=warn,
        )
        with with_verdicts(found.gate, form, output):
            if form == CompareFormat.JUNIT:
                from scoreledger.cli.render.junit import print_comparison

                print_comparison(found)
            else:
                show_comparison(found, o.Format(form), by_task=tasks)
            for warning in found.warnings:
                say(f"note: {warning}")
    if found.gate is not None:
        raise typer.Exit(_GATE_EXIT_CODES[found.gate.outcome])


def sql(
    query: Annotated[
        str | None, typer.Argument(metavar="[QUERY]", help="DuckDB SQL, or - for stdin.")
    ] = None,
    reward: o.Reward = None,
    as_of: o.AsOf = None,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Query the tables and metrics. With no query, list the tables.

    Examples:
      scoreledger sql
      scoreledger sql "select agent, avg(reward) from episodes group by all"
      scoreledger sql - --format csv < query.sql
    """
    from scoreledger.api.open_tables import open_database
    from scoreledger.files import decode_text
    from scoreledger.text import visible

    if query == "-":
        query = decode_text(sys.stdin.buffer.read(), errors="replace")
    database = open_database(lab, as_of, reward=reward, warn=warn)
    show(database.contents() if query is None else database.rows(database.ready_for(query)), output)
    if query is None and output == o.Format.TABLE:
        for name, text in database.custom.bundled.items():
            print(f"\n-- {name}\n{visible(text).rstrip()}")


def log(
    episode: Annotated[
        str | None, typer.Argument(metavar="[EPISODE]", help="Only this episode's events.")
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Print the signed records as they are stored.")
    ] = False,
    follow: Annotated[
        bool,
        typer.Option("--follow", "-f", help="Keep printing until Ctrl-C or EPISODE's end."),
    ] = False,
    transcript: Annotated[
        bool, typer.Option("--transcript", help="Print EPISODE as a conversation.")
    ] = False,
    as_of: o.AsOf = None,
    lab: o.Lab = o.DEFAULT_LAB,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Print the log's events, or an episode's transcript.

    With --follow, JSON has one object on each line, in an array that is closed however the command
    ends.

    Examples:
      scoreledger log 5d6708cc
      scoreledger log 5d6708cc --transcript
      scoreledger log --follow
    """
    from scoreledger.api.log import events, follow_events, signed_records
    from scoreledger.api.open_tables import open_database
    from scoreledger.cli.render.events import event_lines, print_followed

    if follow and (raw or as_of):
        raise InputError("--follow prints rows as they come: leave out --raw and --as-of")
    if raw and as_of:
        raise InputError("--raw prints the whole log: leave out --as-of")
    if transcript:
        from scoreledger.api.review import transcripts
        from scoreledger.cli.render.review import show_transcript

        if episode is None or raw or follow:
            raise InputError("--transcript takes one episode, and neither --raw nor --follow")
        database = open_database(lab, as_of, warn=warn)
        show_transcript(transcripts.transcript(database, episode), output)
    elif follow:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            print_followed(follow_events(lab, episode, progress=say), output)
    elif raw:
        sys.stdout.buffer.writelines(signed_records(lab, episode))
        sys.stdout.flush()
    else:
        rows = events(open_database(lab, as_of, warn=warn), episode)
        if not rows.values:
            say("that episode is planned, and has not started")
        show(rows, output, for_people=table_of(event_lines(rows)))


def call(
    episode: o.Episode,
    n: Annotated[int, typer.Argument(metavar="N", help="Its number in the table model_calls.")],
    reply: Annotated[bool, typer.Option("--reply", help="Print the model's reply.")] = False,
    try_number: Annotated[
        int | None, typer.Option("--try", metavar="N", help="By default, the last try.")
    ] = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Print what an agent sent to its model, or the reply.

    Examples:
      scoreledger call 5d6708cc 0
      scoreledger call 5d6708cc 12 --reply
    """
    import asyncio

    from scoreledger.api.model_calls import read_call
    from scoreledger.lab.reader import Source
    from scoreledger.text import printable

    found = asyncio.run(read_call(Source.at(lab), episode, n, try_number))
    if not (body := found.reply if reply else found.request):
        raise InputError(f"call {n} has no reply: its `fault` in the table model_calls says why")
    if sys.stdout.isatty():
        print(*map(printable, body.decode(errors="replace").splitlines()), sep="\n")
    else:
        sys.stdout.buffer.write(body)


def view(
    bundle: Annotated[
        str | None, typer.Argument(metavar="[BUNDLE]", help="By default, the lab.")
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port. By default, any free one.")
    ] = 0,
    open_browser: Annotated[
        bool, typer.Option("--open/--no-open", help="Open a browser, if there is a screen.")
    ] = True,
    # Accepted and ignored, since the address always has a token.
    _always_secret: Annotated[bool, typer.Option("--secret", hidden=True)] = False,
    trusted: o.Key = None,
    audit: Annotated[
        bool, typer.Option("--audit", help="Recompute the scores first, and show how many match.")
    ] = False,
    replay: Annotated[
        bool, typer.Option("--replay", help="As --audit, and replay the agents too.")
    ] = False,
    allow_network: o.AllowNetwork = False,
    reward: o.Reward = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Serve a live, read-only dashboard on this machine, at an address with a token.

    Examples:
      scoreledger view
      scoreledger view scores.zip --key lab.pub --audit --no-open
    """
    import asyncio
    import tempfile
    import threading

    from scoreledger.api.score_basis import VerifiedTables, audited_gradings
    from scoreledger.api.verify import open_source
    from scoreledger.dashboard.server import listen, serve

    if bundle is not None and not os.path.exists(bundle):
        raise InputError(f"there is no file {bundle}: name a bundle that `export` wrote")
    watcher = VerifiedTables(open_source(bundle or lab, trusted, None), reward)

    def announce(url: str) -> None:
        print(url, flush=True)
        say("the dashboard is at that address until you press Ctrl-C")
        if open_browser:
            threading.Thread(target=_open_in_browser, args=[url, folder], daemon=True).start()

    with listen(port) as listener, tempfile.TemporaryDirectory() as folder:
        waiting = threading.Timer(_SILENT_SEC, say, ["reading and verifying the log"])
        waiting.start()
        try:
            if watcher.current()[1] is None:
                say(f"there is no lab at {lab} yet: waiting for one")
        finally:
            waiting.cancel()
        if audit or replay:
            from scoreledger.api.audit import audit as run_audit

            say("auditing")
            found = run_audit(
                watcher.source,
                replay=replay,
                allow_network=allow_network,
                note=say,
                transcripts=watcher.replays,
            )
            watcher.audited = audited_gradings(found)
        asyncio.run(serve(watcher, listener, announce))


def _open_in_browser(url: str, folder: str) -> None:
    """Through a file in a private folder, since every user can read a browser's command line."""
    import webbrowser

    # With no screen it would start a text browser over the terminal.
    has_screen = sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if sys.stdout.isatty() and (has_screen or "BROWSER" in os.environ):
        page = Path(folder, "dashboard.html")
        page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0; url={url}">\n')
        webbrowser.open(page.as_uri())

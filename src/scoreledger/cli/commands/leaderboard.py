"""The commands of a leaderboard's maintainer: init, check and build."""

from pathlib import Path
from typing import Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.render.output import say, warn
from scoreledger.text import counted

_Rules = Annotated[Path, typer.Option("--rules", metavar="FILE", help="The leaderboard's rules.")]
_EXIT_CODES = {"accepted": 0, "rejected": 1, "not proved": 3}


def leaderboard() -> None:
    """Write a leaderboard's rules, check entries against them, and make its site.

    Examples:
      scoreledger leaderboard init tasks --attempts 5 --output rules.toml
      scoreledger leaderboard check entry.zip --rules rules.toml
      scoreledger leaderboard build submissions --rules rules.toml --output site
    """


def init(
    context: typer.Context,
    targets: Annotated[
        list[str], typer.Argument(metavar="TASKS", help="A benchmark, tasks, or a folder of them.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The new rules file.")
    ] = Path("rules.toml"),
    attempts: Annotated[
        int | None,
        typer.Option(min=1, max=100_000, metavar="N", help="The fewest for each task (default 1)."),
    ] = None,
    preset: Annotated[
        str, typer.Option(metavar="NAME", help="terminal-bench starts from its published rules.")
    ] = "default",
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The title of its site.")
    ] = None,
) -> None:
    """Write rules that ask for every task, unchanged, within its own limits.

    The preset terminal-bench asks for five attempts, no override of a timeout or resource, and a
    transcript for each pass, and counts an error as 0. It does not check what an agent fetched, or
    look for hacked rewards.

    Examples:
      scoreledger leaderboard init tasks --attempts 5 --output rules.toml
      scoreledger leaderboard init terminal-bench --preset terminal-bench
    """
    from scoreledger.api.leaderboard.rules import write_rules

    rules = write_rules(
        targets, output, attempts=attempts, preset=preset.lower(), name=name, tasks_dir=context.obj
    )
    tasks, each = counted(len(rules.tasks), "task"), counted(rules.attempts, "attempt")
    say(f"wrote {output}: {tasks}, with {each} at each")
    if rules.sandbox.isolation is None:
        say("it accepts runs with no sandbox, until you set `isolation` in it")


def check(
    submission: Annotated[
        str, typer.Argument(metavar="SUBMISSION", help="A bundle, a lab or a Harbor job.")
    ],
    rules: _Rules,
    sweep: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Only this sweep, and other attempts at the same things."
        ),
    ] = None,
    key: o.Key = None,
    allow_network: o.AllowNetwork = False,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Check an entry, and score it. Exits with 0 if all rules pass, 1 if one fails, else 3.

    Examples:
      scoreledger leaderboard check entry.zip --rules rules.toml
      scoreledger leaderboard check jobs/last-night --rules rules.toml
    """
    from scoreledger.api.leaderboard.check import check_submission
    from scoreledger.api.leaderboard.rules import Board
    from scoreledger.cli.render.leaderboard import show_check

    board = Board.read(rules).with_its_files((bad_registrations := list[str]()).append)
    checked = check_submission(
        submission, board, sweep=sweep, key=key, allow_network=allow_network, note=say
    )
    if any(one.rule == "registration" and one.result == "fail" for one in checked.rules):
        for problem in bad_registrations:
            warn(problem)
    show_check(checked, output)
    raise typer.Exit(_EXIT_CODES[checked.outcome])


def build(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="The folder of submissions.")],
    rules: _Rules,
    site: Annotated[
        Path, typer.Option("--output", "-o", metavar="SITE", help="The folder for the site.")
    ],
    allow_network: o.AllowNetwork = False,
    output: o.Output = o.Format.TABLE,
) -> None:
    """Check every submission, and make a static site of those that are accepted.

    Examples:
      scoreledger leaderboard build submissions --rules rules.toml --output site
    """
    from scoreledger.api.leaderboard.rules import Board
    from scoreledger.api.leaderboard.standings import rank_submissions
    from scoreledger.cli.render.leaderboard import show_standings
    from scoreledger.dashboard.leaderboard_site import check_site_folder, write_site

    board = Board.read(rules).with_its_files(warn)
    check_site_folder(site, folder, board)
    standings = rank_submissions(
        folder, board, skipping=site, allow_network=allow_network, note=say
    )
    write_site(standings, site)
    show_standings(standings, output)
    ranked, refused = len(standings.ranked), len(standings.refused)
    say(f"wrote {site / 'index.html'}: {ranked:,} accepted, {refused:,} left out")

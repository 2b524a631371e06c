"""Options that several commands share."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

DEFAULT_LAB = "runs/cli"


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"


Lab = Annotated[str, Option("--lab", envvar="SCORELEDGER_LAB", metavar="FOLDER", help="The lab.")]
Output = Annotated[Format, Option("--format", case_sensitive=False, help="How to print rows.")]
Episode = Annotated[
    str, Argument(metavar="EPISODE", help="The start of its id, or STREAM:POSITION.")
]

Local = Annotated[bool, Option("--local", help="Run on this machine, with no sandbox.")]
Fake = Annotated[bool, Option("--fake", help="Run nothing, and log simulated scores.")]
Command = Annotated[
    str | None, Option("--command", metavar="SHELL", help="The agent, for --local.")
]
Agent = Annotated[str | None, Option("--agent", "-a", metavar="NAME", help="The agent's name.")]
Model = Annotated[
    str | None, Option("--model", "-m", metavar="NAME", help="Told as $SCORELEDGER_MODEL.")
]
AgentArgs = Annotated[
    list[str] | None, Option("--agent-arg", metavar="K=V", help='Such as env={"SEED": 1}.')
]
Tags = Annotated[list[str] | None, Option("--tag", metavar="K=V", help="A label for results.")]

Budget = Annotated[
    str | None,
    Option("--budget", metavar="TIME", help="Such as 90s, 30m or 1d. A bare number is hours."),
]
MaxEvals = Annotated[str | None, Option("--max-evals", metavar="N", help="Most submissions.")]
MaxTokens = Annotated[str | None, Option("--max-tokens", metavar="N", help="Such as 500k or 2m.")]
MaxCost = Annotated[str | None, Option("--max-cost", metavar="USD", help="Most dollars.")]

Attempts = Annotated[
    int | None,
    Option("--attempts", "-n", min=1, metavar="N", help="Independent attempts (also -k)."),
]
HarborAttempts = Annotated[int | None, Option("-k", min=1, hidden=True)]
Concurrent = Annotated[
    int | None, Option("--concurrent", min=1, max=1000, metavar="N", help="Episodes at a time.")
]
MaxRetries = Annotated[
    int | None,
    Option(
        "--max-retries",
        min=0,
        max=100,
        metavar="N",
        help="After environment or provider failures (default 2).",
    ),
]
DryRun = Annotated[bool, Option("--dry-run", help="Print the plan. Run and log nothing.")]

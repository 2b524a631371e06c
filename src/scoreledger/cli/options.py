"""Options that several commands share, and how their values are read."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from scoreledger.errors import InputError
from scoreledger.lab import DEFAULT_LAB as DEFAULT_LAB


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"


Lab = Annotated[
    str, Option("--lab", envvar="SCORELEDGER_LAB", metavar="LAB", help="The lab's folder or URL.")
]
Output = Annotated[Format, Option("--format", case_sensitive=False, help="How to print rows.")]
AsOf = Annotated[
    str | None,
    Option("--as-of", metavar="WHEN", help="Read the log only up to this checkpoint file or time."),
]
Reward = Annotated[
    str | None,
    Option("--reward", metavar="NAME", help="Which of a verifier's named rewards to use."),
]
Allow = Annotated[
    list[str] | None,
    Option("--allow", metavar="ID,...", help="Allow these findings, which are not secrets."),
]
Key = Annotated[
    str | None, Option("--key", metavar="KEY", help="The public key that you trust, or its file.")
]
Checkpoint = Annotated[
    Path | None,
    Option("--checkpoint", metavar="FILE", help="A published checkpoint to check against."),
]
Episode = Annotated[
    str, Argument(metavar="EPISODE", help="The start of its id, or STREAM:POSITION.")
]

Local = Annotated[bool, Option("--local", help="Run on this machine, with no sandbox.")]
Fake = Annotated[bool, Option("--fake", help="Run nothing, and log simulated scores.")]
Command = Annotated[
    str | None, Option("--command", metavar="SHELL", help="The agent's shell command, for --local.")
]
Env = Annotated[
    str | None,
    Option("--env", "-e", metavar="NAME", help="The sandbox: docker (default), bubblewrap, ..."),
]
EnvArgs = Annotated[
    list[str] | None,
    Option("--env-arg", metavar="K=V", help="A setting of the sandbox, such as override_cpus=4."),
]
TrialArgs = Annotated[
    list[str] | None,
    Option(
        "--trial-arg",
        metavar="K=V",
        help="A Harbor setting, such as verifier_timeout_multiplier=2.",
    ),
]
TimeoutMultiplier = Annotated[
    float | None,
    Option("--timeout-multiplier", metavar="X", help="Scales all of the task's own timeouts."),
]
Agent = Annotated[
    str | None,
    Option("--agent", "-a", metavar="NAME", help="A Harbor agent, such as oracle or module:Class."),
]
Model = Annotated[
    str | None, Option("--model", "-m", metavar="NAME", help="The model, as PROVIDER/NAME.")
]
Models = Annotated[
    list[str] | None,
    Option("--model", "-m", metavar="NAME", help="The model, as PROVIDER/NAME. Repeatable."),
]
AgentArgs = Annotated[
    list[str] | None,
    Option("--agent-arg", metavar="K=V", help="A setting of the agent, such as max_turns=50."),
]
Tags = Annotated[list[str] | None, Option("--tag", metavar="K=V", help="A label for results.")]

Budget = Annotated[
    str | None,
    Option(
        "--budget",
        metavar="TIME",
        help="An episode's time, such as 90s, 30m or 1d. A bare number is hours.",
    ),
]
MaxEvals = Annotated[
    str | None, Option("--max-evals", metavar="N", help="An episode's limit on submissions.")
]
MaxTokens = Annotated[
    str | None,
    Option("--max-tokens", metavar="N", help="An episode's limit on tokens, such as 500k or 2m."),
]
MaxCost = Annotated[
    str | None, Option("--max-cost", metavar="USD", help="An episode's limit on dollars.")
]
MaxTotalCost = Annotated[
    str | None,
    Option("--max-total-cost", metavar="USD", help="Pause when all episodes together cost this."),
]

Attempts = Annotated[
    int | None,
    Option("--attempts", min=1, metavar="N", help="Independent attempts (also -k, or -n)."),
]
TideAttempts = Annotated[int | None, Option("-n", min=1, hidden=True)]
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
        help="Retries after a sandbox or provider failure (default 2).",
    ),
]
Detach = Annotated[
    bool, Option("--detach", help="Queue the episodes for the lab's workers, and exit.")
]
Labels = Annotated[
    list[str] | None,
    Option("--label", metavar="NAME", help="With --detach, use only workers with this label."),
]
Rules = Annotated[
    Path | None,
    Option("--rules", metavar="FILE", help="Refuse a plan that breaks this leaderboard's rules."),
]
AllowNetwork = Annotated[
    bool,
    Option("--allow-network", help="Let a bundle's builds, agents and verifiers use the network."),
]
DryRun = Annotated[bool, Option("--dry-run", help="Print the plan. Run and log nothing.")]


def check_labels(labels: list[str] | None, *, detach: bool) -> None:
    if labels and not detach:
        raise InputError("--label chooses among workers, so it goes with --detach")


def attempts(as_in_tide: int | None, as_in_harbor: int | None) -> int:
    if as_in_tide and as_in_harbor:
        raise InputError("-n and -k both mean attempts here: use --concurrent for concurrency")
    return as_in_tide or as_in_harbor or 1


def pairs(given: list[str] | None, flag: str) -> dict[str, Any]:
    """Parses a repeated KEY=VALUE option. Each value is read as JSON, or else as text."""
    import msgspec

    found = {}
    for pair in given or ():
        name, equals, value = pair.partition("=")
        if not (name.strip() and equals):
            raise InputError(f"{flag} takes KEY=VALUE, not {pair[:40]!r}")
        try:
            found[name.strip()] = msgspec.json.decode(value)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            found[name.strip()] = value
    return found


def harbor_settings(
    env_args: list[str] | None, trial_args: list[str] | None, timeout_multiplier: float | None
) -> dict[str, Any]:
    given = {} if timeout_multiplier is None else {"timeout_multiplier": timeout_multiplier}
    given |= pairs(trial_args, "--trial-arg")
    given |= {f"environment.{k}": v for k, v in pairs(env_args, "--env-arg").items()}
    return nested(given)


def nested(given: dict[str, Any]) -> dict[str, Any]:
    """A dotted key, such as verifier.override_timeout_sec, reaches into a table."""
    settings: dict[str, Any] = {}
    for key, value in given.items():
        table, (*parents, name) = settings, key.split(".")
        for parent in parents:
            if not isinstance(table := table.setdefault(parent, {}), dict):
                raise InputError(f"{parent} is given both a value and {key}: give one")
        table[name] = value
    return settings

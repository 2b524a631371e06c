"""Values as text that is safe for a terminal."""

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime


def printable(text: str) -> str:
    """Control characters are shown, not obeyed: an agent's text must not drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(line: str) -> None:
    """Tells the user, on stderr. A terminal that has gone away is no reason to stop a run."""
    with suppress(OSError):
        print(printable(line), file=sys.stderr, flush=True)


def cell(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return number(value)
        case datetime():
            return value.isoformat(" ", "seconds")
        case dict() | list() | tuple():
            return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    return str(value)


def number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:z.6g}"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.2g}"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{round(seconds, 1 if seconds >= 1 else 2):g}s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = ((hours, "h"), (minutes, "m"), (whole_seconds, "s"))
    return "".join(f"{amount}{unit}" for amount, unit in parts if amount)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listed(items: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + more


def budget(
    seconds: float | None, submissions: int | None, tokens: int | None, cost: float | None
) -> str:
    limits = [
        seconds and duration(seconds),
        submissions and counted(submissions, "eval"),
        tokens and counted(tokens, "token"),
        cost and f"${cost:g}",
    ]
    return ", ".join(str(limit) for limit in limits if limit)

"""Numbers, sizes, durations and untrusted text, written for people to read."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal

_SCORE_DIGITS = 4
_NOT_PLAIN_ASCII = re.compile(r"[^\n\t -~]+")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Control characters are shown, not obeyed: an agent's text must not drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def visible(words: str) -> str:
    """As `printable`, but keeps line breaks and tabs, for a page or a quotation."""
    return _NOT_PLAIN_ASCII.sub(lambda found: printable(found[0]), words.replace("\r\n", "\n"))


def clipped(words: str, most: int) -> str:
    """Leaves out the middle, since the end of an output often says how it failed."""
    if len(words) <= most:
        return words
    gap = f"\n[… {len(words) - most:,} characters left out …]\n"
    return words[: most // 2] + gap + words[most // 2 - most :]


def cell(value: object) -> str:
    """Any value of a row."""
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


def spreadsheet_cell(value: object) -> object:
    """A value for a CSV file. Text that a spreadsheet would run as a formula gets an apostrophe."""
    if is_number(value) or isinstance(value, datetime):
        return value
    text = CONTROL_CHARACTER.sub(lambda c: printable(c[0]), cell(value))
    return f"'{text}" if _FORMULA.match(text) else text


def is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:z.6g}"


def rounded(value: float) -> str:
    return number(float(f"{value:.{_SCORE_DIGITS}g}"))


def interval(low: float, high: float, *, is_share: bool = False) -> str:
    if is_share:
        return f"{max(low, 0):.1%} to {min(high, 1):.1%}"
    return f"{rounded(low)} to {rounded(high)}"


def score(value: float | None, digits: int = _SCORE_DIGITS, *, is_share: bool = False) -> str:
    """For the dashboard, where a large number has commas."""
    if value is None or not math.isfinite(value):
        return "none"
    if is_share:
        return f"{min(max(value, 0), 1):.1%}"
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:z.{digits}g}"


def digits_for(values: Iterable[float | None]) -> int:
    """Enough digits to tell these apart, up to 7. Good scores often differ only in the last."""
    distinct = {value for value in values if value is not None}
    for digits in range(_SCORE_DIGITS, 7):
        if len({score(value, digits) for value in distinct}) == len(distinct):
            return digits
    return 7


def compact(count: float) -> str:
    """Such as 1.5M."""
    for least, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= least * 0.9995:
            return f"{count / least:.3g}{suffix}" if count < 1e12 else f"{count:.3g}"
    return f"{count:.0f}"


def size(n_bytes: int) -> str:
    for least, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if n_bytes >= least:
            return f"{n_bytes / least:,.1f} {unit}"
    return counted(n_bytes, "byte")


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.2g}"


def spend(tokens: int | None, usd: float | None, *, is_exact: bool = False) -> str:
    """Such as "1.2M tokens, $3.40", with what is known of them."""
    known = [] if tokens is None else [f"{f'{tokens:,}' if is_exact else compact(tokens)} tokens"]
    return ", ".join(known if usd is None else [*known, dollars(usd)])


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{round(seconds, 1 if seconds >= 1 else 2):g}s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = ((hours, "h"), (minutes, "m"), (whole_seconds, "s"))
    return "".join(f"{amount}{unit}" for amount, unit in parts if amount)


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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listed(items: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + more


def utc_time(time: float) -> str:
    try:
        return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"
    except (OverflowError, ValueError, OSError):
        return "a time that no calendar has"

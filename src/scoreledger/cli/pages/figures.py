"""Numbers and text as a page shows them."""

import math
import re
from collections.abc import Iterable

from scoreledger.cli import text

_DIGITS = 4
_UNSEEN = re.compile(r"[^\n\t -~]+")


def visible(words: str) -> str:
    """Control characters are shown, since some would reorder or hide the text around them."""
    return _UNSEEN.sub(lambda found: text.printable(found[0]), words.replace("\r\n", "\n"))


def score(value: float | None, digits: int = _DIGITS, *, is_share: bool = False) -> str:
    if value is None or not math.isfinite(value):
        return "none"
    if is_share:
        return f"{min(max(value, 0), 1):.1%}"
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:z.{digits}g}"


def digits_for(values: Iterable[float | None]) -> int:
    """Enough to tell these apart, up to a point: searches often differ in their last places."""
    distinct = {value for value in values if value is not None}
    for digits in range(_DIGITS, 7):
        if len({score(value, digits) for value in distinct}) == len(distinct):
            return digits
    return 7


def compact(count: float) -> str:
    for least, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= least * 0.9995:
            return f"{count / least:.3g}{suffix}" if count < 1e12 else f"{count:.3g}"
    return f"{count:.0f}"


def size(n_bytes: int) -> str:
    for least, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if n_bytes >= least:
            return f"{n_bytes / least:,.1f} {unit}"
    return text.counted(n_bytes, "byte")


def clipped(words: str, most: int) -> str:
    """Its start and its end, where an output says how it failed."""
    if len(words) <= most:
        return words
    gap = f"\n[… {len(words) - most:,} characters left out …]\n"
    return words[: most // 2] + gap + words[most // 2 - most :]

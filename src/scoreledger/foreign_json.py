"""Values from JSON that other programs wrote, in which any field may be absent or of any type."""

import json
import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

MAX_DEPTH = 100
MAX_NAME_CHARS = 200

_SURROGATE = re.compile("[\ud800-\udfff]")
_LAST_SECOND = 253_402_214_400  # of the calendar, less a day for time zones
_decode = msgspec.json.Decoder().decode


def parse(text: str) -> Any:
    """NaN and infinity become null, and half a surrogate pair U+FFFD. Raises ValueError."""
    try:
        try:
            value = _decode(text)
        except ValueError:
            lenient = json.loads(text, strict=False, parse_float=_finite, parse_constant=_finite)
            value = json.loads(valid_text(json.dumps(lenient, ensure_ascii=False)))
    except RecursionError:
        raise ValueError(f"it has more than {MAX_DEPTH} levels") from None
    if len(text) > 2 * MAX_DEPTH and _is_too_deep(value):
        raise ValueError(f"it has more than {MAX_DEPTH} levels")
    return value


def valid_text(text: str) -> str:
    return _SURROGATE.sub("\ufffd", text)


def part(value: object, *keys: str) -> dict[str, Any]:
    """The object under these keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def as_name(value: object) -> str | None:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    if (name := str(value).strip()[:MAX_NAME_CHARS]).isprintable():
        return name or None
    return "".join(c if c.isprintable() else "\ufffd" for c in name)


def as_number(value: object) -> float | None:
    """A number in quotes counts, as it does for Harbor. A boolean does not."""
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            return _finite(value)
    return None


def as_amount(value: object) -> float | None:
    number = as_number(value)
    return number if number is not None and 0 <= number <= 1e15 else None


def as_count(value: object) -> int | None:
    return None if (amount := as_amount(value)) is None else int(amount)


def as_time(value: object) -> float | None:
    """Returns Unix seconds, from seconds, milliseconds or ISO 8601. The default zone is UTC."""
    seconds = as_number(value)
    if seconds and seconds >= _LAST_SECOND:
        seconds /= 1000
    if seconds is None and (moment := as_moment(value)):
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return seconds if seconds is not None and 0 <= seconds < _LAST_SECOND else None


def as_moment(value: object) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(value.strip()) if isinstance(value, str) else None
    return None


def _finite(value: str | float) -> float | None:
    return number if math.isfinite(number := float(value)) else None


def _is_too_deep(value: object) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            item
            for outer in level
            for item in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(item, (dict, list))
        ]
        if not level:
            return False
    return True

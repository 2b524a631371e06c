"""What an episode may spend, and how users write times, counts, dollars and sizes."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from scoreledger.errors import InputError
from scoreledger.ledger.episode_spec import MAX_COUNT, MAX_SECONDS

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_UNIT = r"(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?)"
_TERM = re.compile(rf"({_NUMBER}) ?{_UNIT} ?")
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_MAX_TEXT_CHARS = 40

_SYNONYMS = {"time": "time_h", "max_cost": "max_cost_usd"}
_FIELDS = ("time_h", "max_submissions", "max_evals", "max_tokens", "max_cost_usd")

type BudgetLike = Budget | Mapping[str, object] | float | str | None


@dataclass(frozen=True, init=False)
class Budget:
    """Limits for one episode. A limit left as None is the task's own, if it has one."""

    time_h: float | None
    max_submissions: int | None
    max_tokens: int | None
    max_cost_usd: float | None

    def __init__(
        self,
        time_h: float | str | None = None,
        max_submissions: int | str | None = None,
        max_tokens: int | str | None = None,
        max_cost_usd: float | str | None = None,
        *,
        max_evals: int | str | None = None,
    ) -> None:
        if max_evals is not None and max_submissions not in (None, max_evals):
            raise InputError("max_evals and max_submissions are one limit: give only one of them")
        submissions = max_submissions if max_evals is None else max_evals
        values = {
            "time_h": None if time_h is None else parse_seconds(time_h) / 3600,
            "max_submissions": None if submissions is None else _count(submissions, "submission"),
            "max_tokens": None if max_tokens is None else _count(max_tokens, "token"),
            "max_cost_usd": None if max_cost_usd is None else _dollars(max_cost_usd),
        }
        for name, value in values.items():
            object.__setattr__(self, name, value)

    @property
    def max_evals(self) -> int | None:
        return self.max_submissions


def as_budget(value: BudgetLike) -> Budget:
    if isinstance(value, Budget):
        return value
    if not isinstance(value, Mapping):
        return Budget(value)
    fields: dict[str, object] = {}
    for key, item in value.items():
        name = _SYNONYMS.get(spelt := str(key).lower(), spelt)
        if fields.setdefault(name, item) is not item:
            raise InputError(f"a budget gives {name} twice, once as {key!r}: keep one of them")
    if unknown := fields.keys() - set(_FIELDS):
        raise InputError(f"a budget has no {min(unknown)!r}: use {', '.join(_FIELDS)}")
    return Budget(**fields)  # type: ignore[arg-type]  # it checks each value


def parse_seconds(value: object, what: str = "time budget", bare_unit: str = "h") -> float:
    text, seconds = _text(value), math.nan
    if re.fullmatch(_NUMBER, text):
        seconds = float(text) * _SECONDS[bare_unit]
    elif text and not _TERM.sub("", text):
        seconds = sum(float(number) * _SECONDS[unit[0]] for number, unit in _TERM.findall(text))
    if not 0.001 <= seconds <= MAX_SECONDS:
        bare = "hours" if bare_unit == "h" else "seconds"
        raise InputError(
            f"{_quoted(value)} is not a {what}: give a time above zero, such as 90s, 30m, 2h or 1d "
            f"(a bare number means {bare})"
        )
    return round(seconds, 6)


def parse_cap(value: object) -> float | None:
    """The dollars that a whole sweep may cost."""
    return None if value is None else _dollars(value)


def parse_bytes(value: object) -> int:
    match = re.fullmatch(rf"({_NUMBER}) ?(?:([kmgt])(i?))?b?", _text(value))
    power = "kmgt".index(match[2]) + 1 if match and match[2] else 0
    size = float(match[1]) * (1024 if match[3] else 1000) ** power if match else math.nan
    if not 1 <= size < MAX_COUNT:
        raise InputError(f"{_quoted(value)} is not a size: give one such as 500MB or 4GiB")
    return int(size)


def _count(value: object, what: str) -> int:
    match = re.fullmatch(rf"({_NUMBER}) ?([kmb]?)", _text(value))
    count = round(float(match[1]) * _MULTIPLES[match[2]], 3) if match else math.nan
    if not (1 <= count < MAX_COUNT and count.is_integer()):
        raise InputError(
            f"{_quoted(value)} is not a {what} limit: give a whole number above zero, "
            "such as 500, 20k or 1.5m"
        )
    return int(count)


def _dollars(value: object) -> float:
    text = _text(value).removeprefix("$")
    if not (re.fullmatch(_NUMBER, text) and 0 < float(text) < MAX_COUNT):
        raise InputError(
            f"{_quoted(value)} is not a cost limit: give dollars above zero, like 2.50"
        )
    return float(text)


def _text(value: object) -> str:
    text = " ".join(_written(value).lower().replace("_", "").split())
    return text if len(text) <= _MAX_TEXT_CHARS else ""


def _quoted(value: object) -> str:
    return repr(_written(value)[:_MAX_TEXT_CHARS])


def _written(value: object) -> str:
    try:
        return str(value)
    except ValueError:  # Python refuses to write out a number of thousands of digits
        return "a huge number"

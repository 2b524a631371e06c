"""What a verifier gave: its rewards, and the submissions that a task's own judge scored."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from scoreledger.ledger.causes import lacks_primary
from scoreledger.ledger.events import Point
from scoreledger.runner.foreign_json import MAX_NAME_CHARS
from scoreledger.runner.traces.files import Files

MAX_NAMES = 100
SUBMISSIONS_FILE = "verifier/submissions.jsonl"

_MAX_POINTS = 100_000
_MAX_LINE_CHARS = 2**16


def named_rewards(given: Mapping[str, object]) -> dict[str, float]:
    """Those that are finite numbers. One that stands alone is also the `reward`. If the `reward`
    itself is no number, the verifier has failed, and the others do not stand in for it."""
    numbers = {
        name[:MAX_NAME_CHARS]: _number(value)
        for name, value in given.items()
        if not isinstance(value, list | dict)
    }
    if "reward" in given and numbers.get("reward") is None:
        return {}
    if len(numbers) == 1 and "reward" not in given:
        numbers["reward"] = next(iter(numbers.values()))
    first = sorted(numbers, key=lambda name: name != "reward")[:MAX_NAMES]
    return {name: value for name in first if (value := numbers[name]) is not None}


def why_no_reward(rewards: Mapping[str, float]) -> str | None:
    if not rewards or "reward" in rewards or lacks_primary(rewards):
        return None
    return f"none of the verifier's rewards is named `reward`: {', '.join(rewards)}"


def reported_submissions(folder: Path) -> list[Point]:
    """From the log that a task's own judge leaves, as tide-eval's do."""
    files, points = Files(folder), list[Point]()
    if not files.has(SUBMISSIONS_FILE):
        return points
    with suppress(PermissionError), files.open_text(SUBMISSIONS_FILE) as file:
        while len(points) < _MAX_POINTS and (line := file.readline(_MAX_LINE_CHARS)):
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                entry = json.loads(line)
                if (t := _number(entry["t"])) is not None and t >= 0:
                    points.append((t, _number(entry["score"])))
    return points


def _number(value: object) -> float | None:
    with suppress(OverflowError):
        if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
            return float(value)
    return None

"""The judge calls grade() on each submission. Under plain Harbor, test.sh does."""

import json
from itertools import combinations
from pathlib import Path

MARKS = 12
PAIRS = MARKS * (MARKS - 1) // 2
LONGEST = 10**6


def grade(path: Path) -> dict[str, object]:
    try:
        marks = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return _invalid("the solution is not JSON")
    if not isinstance(marks, list) or len(marks) != MARKS:
        return _invalid(f"the solution must be a list of {MARKS} marks")
    if not all(type(mark) is int and 0 <= mark <= LONGEST for mark in marks):  # true is an int too
        return _invalid(f"each mark must be a whole number from 0 to {LONGEST:,}")
    if len({abs(a - b) for a, b in combinations(marks, 2)} - {0}) < PAIRS:
        return _invalid("two pairs of marks are the same distance apart")
    # The agent sees the reward and the reason. Other keys are diagnostics, for you alone.
    return {"reward": PAIRS / max(marks), "length": max(marks)}


def _invalid(reason: str) -> dict[str, object]:
    return {"reward": 0.0, "reason": reason, "valid": False}

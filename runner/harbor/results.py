"""A trial's rewards and ending, from its result.json."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from scoreledger.judge.protocol import Ending
from scoreledger.ledger.causes import lacks_primary
from scoreledger.ledger.events import ErrorPolicy, Point
from scoreledger.runner.foreign_json import MAX_NAME_CHARS, as_name, part
from scoreledger.runner.traces.exceptions import steps_of
from scoreledger.runner.traces.files import TrialFiles


def with_error_policy(ending: Ending, result: dict[str, Any]) -> Ending:
    """Adds whether Harbor counts the trial, and what the user's `override_error_policy` says."""
    valid = result.get("reward_valid")
    ending = replace(ending, reward_valid=valid if isinstance(valid, bool) else None)
    if ending.rewards and (step := _unverified_step(result)):
        ending = replace(ending, reward=None, unverified_step=step)
    kind = ending.exception_type or ""
    override = part(result, "config", "override_error_policy", kind)
    for holder in (result, *steps_of(result)):
        if part(holder, "exception_info").get("exception_type") == kind:
            override = part(holder, "exception_info", "policy_override") or override
    return _overridden(ending, override)


def _unverified_step(result: dict[str, Any]) -> str | None:
    for number, step in enumerate(steps_of(result), start=1):
        if step.get("exception_info") and not part(step, "verifier_result", "rewards"):
            return as_name(step.get("step_name")) or str(number)
    return None


def _overridden(ending: Ending, override: dict[str, Any]) -> Ending:
    given = (override.get(key) for key in ("should_retry", "has_valid_reward"))
    should_retry, is_valid = (one if isinstance(one, bool) else None for one in given)
    if should_retry is None and is_valid is None:
        return ending
    if should_retry is None:
        from harbor.models.trial.error_policy import policy_for

        should_retry = policy_for(ending.exception_type or "").should_retry
    ending = replace(ending, error_policy=ErrorPolicy(should_retry, is_valid))
    if is_valid and ending.cause == "provider":
        return replace(ending, cause="agent_crash")
    if is_valid is False and ending.cause in ("agent_crash", "timeout"):
        why = "override_error_policy says that its reward is not valid"
        return replace(ending, cause="environment", detail=f"{ending.detail or ''}\n{why}".strip())
    return ending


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
    files, points = TrialFiles(folder), list[Point]()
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

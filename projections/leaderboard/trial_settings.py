"""The rules on how a trial was set up: timeouts, resources, limits, network and Harbor's others.

Every setting of Harbor's belongs to one of them, or is listed as harmless. So a setting that a
later Harbor adds is refused until someone has looked at it.
"""

from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from math import isclose
from typing import Any

from scoreledger.projections.leaderboard.entry import (
    Attempt,
    Entry,
    Problem,
    RuleResult,
    Setting,
    decide,
)
from scoreledger.projections.leaderboard.rules_file import BoardRules, LimitRules
from scoreledger.text import budget, duration, is_number, number

_RULES_BY_PATTERN = {
    "*timeout_multiplier": "timeouts",
    "agent.*_timeout_sec": "timeouts",
    "verifier.*_timeout_sec": "timeouts",
    "environment.override_*": "resources",
    "environment.*_enforcement_policy": "resources",
    "*.extra_allowed_hosts": "network",
    "agent.load_trajectory": "settings",
    "agent.*": None,  # the rest is what makes it this agent
    "task.*": None,  # its digest decides
}
_HARMLESS = (
    *("schema_version", "task", "trial_name", "trials_dir", "job_id", "artifacts"),
    *("environment.type", "environment.import_path"),  # they are its isolation
    *("environment.force_build", "environment.delete", "environment.stream"),
    *("environment.suppress_override_warnings", "verifier.include_logs", "verifier.exclude_logs"),
)
_TABLES = ("task", "agent", "environment", "environment.kwargs", "verifier")
_ENFORCING_POLICIES = ("auto", "limit", "guarantee")
# Harbor's clock also covers the start and the end of an agent's process.
_GRACE_RATIO, _GRACE_SEC = 1.1, 120.0


def settings_in(config: Mapping[str, Any], prefix: str = "") -> Iterator[Setting]:
    """The settings that a TrialConfig sets. Some versions of Harbor write every default."""
    for name, value in config.items():
        if (key := prefix + name) in _TABLES and isinstance(value, dict):
            yield from settings_in(value, f"{key}.")
        elif value is not False and value not in (None, [], {}):
            yield key, value


def check_settings(entry: Entry, rules: BoardRules) -> Iterator[RuleResult]:
    doubts = [
        Problem("unknown", one.why_settings_unknown, one.id)
        for one in entry.attempts
        if one.why_settings_unknown
    ]

    def rule(name: str, problems: Iterable[Problem], if_it_passes: str) -> RuleResult:
        return decide(name, [*problems, *doubts], if_it_passes)

    attempts, limits, sandbox = entry.attempts, rules.limits, rules.sandbox
    yield rule(
        "timeouts",
        (problem for one in attempts for problem in _timeouts(one, limits)),
        "none is above what the rules allow",
    )
    yield rule(
        "resources",
        (problem for one in attempts for problem in _resources(one, limits)),
        "no more CPUs, memory, storage or GPUs than the rules allow",
    )
    if limits.submissions or limits.tokens or limits.cost_usd or _limits_submissions(rules):
        yield decide(
            "limits",
            (problem for one in attempts for problem in _limits(one, limits)),
            budget(None, limits.submissions, limits.tokens, limits.cost_usd)
            or "no more submissions than each task allows",
        )
    used = sorted({one.spec.isolation for one in attempts})
    yield decide(
        "isolation",
        (problem for one in attempts for problem in _isolation(one, sandbox.isolation)),
        ", ".join("no sandbox" if name == "none" else name for name in used)
        + (", and the rules allow any" if sandbox.isolation is None else ""),
    )
    if sandbox.network != "any":
        must_be_offline = sandbox.network == "none"
        yield rule(
            "network",
            (problem for one in attempts for problem in _network(one, must_be_offline)),
            "no agent had any" if must_be_offline else "no host was added to those of a task",
        )
    yield rule(
        "settings",
        (
            Problem("fail", f"it sets {key}, which the rules do not allow", one.id)
            for one in attempts
            for key, _ in _governed_by("settings", one)
            if not any(fnmatchcase(key, pattern) for pattern in sandbox.settings)
        ),
        "nothing else that the rules forbid is set, such as a mount or another verifier",
    )


def _governed_by(rule: str, attempt: Attempt) -> Iterator[Setting]:
    for key, value in attempt.settings:
        fitting = (name for pattern, name in _RULES_BY_PATTERN.items() if fnmatchcase(key, pattern))
        if key not in _HARMLESS and next(fitting, "settings") == rule:
            yield key, value


def _timeouts(attempt: Attempt, limits: LimitRules) -> Iterator[Problem]:
    def is_allowed(value: object, most: float) -> bool:
        if not isinstance(value, int | float):
            return False
        return isclose(value, most, rel_tol=1e-6) or (value < most and limits.may_be_lower)

    task = attempt.task
    allowed_sec = limits.time_sec or task.time_sec * limits.timeout_multiplier
    problems = []
    for key, value in _governed_by("timeouts", attempt):
        if key.endswith("multiplier"):
            if not is_allowed(value, limits.timeout_multiplier):
                most = number(limits.timeout_multiplier)
                problems.append(f"{_written(key, value)}, and the rules say {most}")
        elif key.endswith(".max_timeout_sec"):  # it can only lower a timeout
            problems += [] if limits.may_be_lower else [_written(key, value)]
        elif key != "agent.override_timeout_sec" or not (limits.may_be_lower or limits.time_sec):
            problems.append(_written(key, value))

    time_sec = attempt.time_sec
    if not (problems or is_allowed(time_sec, allowed_sec)):
        problems.append(
            f"its agent has {duration(time_sec)}, and the rules say {duration(allowed_sec)}"
        )
    used_sec = attempt.result.used_sec if attempt.result else 0.0
    if not problems and used_sec > allowed_sec * _GRACE_RATIO + _GRACE_SEC * task.steps:
        problems.append(f"its agent ran for {duration(used_sec)} of {duration(allowed_sec)}")
    return (Problem("fail", text, attempt.id) for text in problems)


def _resources(attempt: Attempt, limits: LimitRules) -> Iterator[Problem]:
    for key, value in _governed_by("resources", attempt):
        if key.endswith("_policy"):
            if str(value).lower() not in _ENFORCING_POLICIES:
                yield Problem("fail", f"its {key} sets no limit", attempt.id)
            continue
        most = getattr(limits, key.removeprefix("environment.override_"), None)
        if most is None:
            yield Problem("fail", f"{_written(key, value)}, in place of the task's own", attempt.id)
        elif not (is_number(value) and value <= most):
            text = f"{_written(key, value)}, and the rules allow {number(most)}"
            yield Problem("fail", text, attempt.id)


def _limits_submissions(rules: BoardRules) -> bool:
    return any(task.submissions for task in rules.tasks)


def _limits(attempt: Attempt, limits: LimitRules) -> Iterator[Problem]:
    # In a plain job, a task's own judge keeps the task's own limit.
    own = None if attempt.spec.evidence == "imported" else attempt.task.submissions
    given = attempt.spec.limits
    for flag, limit, most in (
        ("--max-evals", given.submissions, limits.submissions or own),
        ("--max-tokens", given.tokens, limits.tokens),
        ("--max-cost", given.cost_usd, limits.cost_usd),
    ):
        if most is not None and (limit is None or limit > most):
            text = f"its {flag} is {number(limit)}, and the rules allow {number(most)}"
            yield Problem("fail", text, attempt.id)
    if limits.cost_usd is not None and attempt.has_own_prices:
        yield Problem("fail", "its dollars are at prices that its own model_info sets", attempt.id)


def _isolation(attempt: Attempt, allowed: tuple[str, ...] | None) -> Iterator[Problem]:
    name = attempt.spec.isolation
    names = ("none", "local") if name == "none" else (name.lower(),)
    if allowed is None or any(one.lower() in names for one in allowed):
        return
    if name == "unknown":
        yield Problem("unknown", "it does not say where it ran", attempt.id)
    else:
        used = "no sandbox" if name == "none" else name
        yield Problem(
            "fail", f"it has {used}, and the rules say {' or '.join(allowed)}", attempt.id
        )


def _network(attempt: Attempt, must_be_offline: bool) -> Iterator[Problem]:
    for key, _ in _governed_by("network", attempt):
        yield Problem("fail", f"it sets {key}", attempt.id)
    if not must_be_offline:
        return
    result = attempt.result
    if attempt.spec.isolation == "none":
        yield Problem("fail", "with no sandbox, its agent has the whole network", attempt.id)
    elif result and result.network is None and result.used_sec:
        yield Problem("unknown", "it does not say what network its agent had", attempt.id)
    elif result and result.network not in (None, "no-network"):
        yield Problem("fail", f"its agent's network was {result.network}", attempt.id)


def _written(key: str, value: object) -> str:
    """Only a number is shown, since any other value may be a secret."""
    return f"{key} is {number(value)}" if isinstance(value, int | float) else f"it sets {key}"

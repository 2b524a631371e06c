"""What a trial's config says of its agent and its conditions, in any version of Harbor."""

import re
from typing import Any

from scoreledger.ledger.spec import Limits
from scoreledger.runner.agents.secrets import Scrubber
from scoreledger.runner.canonical_json import digest
from scoreledger.runner.foreign_json import as_amount, as_count, as_name, part

_PATH = re.compile(r"(/|~/|\.\.?/|[A-Za-z]:\\)[^\n]*")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@|(?<=[?&])(\w*(key|token|secret))=[^&\s]*", re.I)
_NO_PART_OF_AGENT = ("override_timeout_sec", "max_timeout_sec", "n_concurrent", "concurrency_group")
_MULTIPLIERS = ("timeout_multiplier", "agent_timeout_multiplier", "verifier_timeout_multiplier")
_RESOURCES = ("override_cpus", "override_memory_mb", "override_storage_mb", "override_gpus")


def agent_settings(config: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """As they may be logged, and their digest. Some versions write defaults, and some do not."""
    given = part(config, "agent")
    own = {
        key: value
        for key, value in given.items()
        if key not in _NO_PART_OF_AGENT and value not in (None, False, [], {})
    }
    scrubber = Scrubber(config)
    settings = _portable(scrubber.settings(own))
    # Any variable may hold a secret, whatever its name, so only the digest takes the values in.
    names = {name: f"${{{name}}}" for name in part(settings, "env")}
    return scrubber.for_log(settings) | ({"env": names} if names else {}), digest(settings)


def limits_in(config: dict[str, Any]) -> Limits:
    """A job does not hold the task's own timeout, so the time is known only if overridden."""
    agent = part(config, "agent")
    seconds = as_amount(agent.get("override_timeout_sec")) or 0.0
    most = as_amount(agent.get("max_timeout_sec")) or seconds
    factor = as_amount(config.get("agent_timeout_multiplier") or config.get("timeout_multiplier"))
    return Limits(min(seconds, most) * (factor or 1))


def exported_limits(exported: dict[str, Any]) -> Limits | None:
    if not (limits := part(exported, "limits")):
        return None
    return Limits(
        as_amount(limits.get("time_sec")) or 0.0,
        as_count(limits.get("submissions")) or None,
        as_count(limits.get("tokens")) or None,
        as_amount(limits.get("cost_usd")) or None,
    )


def conditions_in(config: dict[str, Any]) -> dict[str, Any] | None:
    """The overrides that make a score incomparable with one that had none."""
    factors = {key: as_amount(config.get(key)) for key in _MULTIPLIERS}
    found: dict[str, Any] = {key: value for key, value in factors.items() if value not in (None, 1)}
    given = {key: as_amount(part(config, "environment").get(key)) for key in _RESOURCES}
    if resources := {key: value for key, value in given.items() if value is not None}:
        found["environment"] = resources
    return found or None


def isolation_in(config: dict[str, Any]) -> str | None:
    environment = part(config, "environment")
    kind = as_name(environment.get("type"))
    return as_name(environment.get("import_path")) or (kind and kind.lower())


def task_name_in(config: dict[str, Any]) -> str | None:
    task = part(config, "task")
    last = re.split(r"[/\\]", str(task.get("path") or "").rstrip("/\\"))[-1]
    return as_name(task.get("name")) or as_name(last)


def _portable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _portable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_portable, value))
    if isinstance(value, str):
        is_path = _PATH.fullmatch(value)
        return re.split(r"[/\\]", value)[-1] if is_path else _URL_CREDENTIALS.sub("", value)
    return int(value) if isinstance(value, float) and value.is_integer() else value

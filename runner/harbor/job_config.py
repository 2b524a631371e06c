"""Checks a job config with Harbor's own model, and refuses the keys that we cannot honour.

`sweep` takes YAML, JSON or a job's folder, and runs the trials that `harbor run -c` would. Paths
start from the current folder. Keys work as in Harbor, except these:

- `job_name` is the sweep's name, by default the file's.
- `--env` replaces `environment.type`, and then drops its `kwargs`.
- `retry` covers only failures of the environment or provider, or else just `include_exceptions`.
  The exception lists are part of an episode's identity. `max_retries` is 0 by default, and the wait
  doubles from `min_wait_sec`.
- The lowest `n_concurrent` of any agent applies to the whole sweep.
- In an `env`, `${NAME}` and `${NAME:-default}` are filled in. A value that Harbor masked comes from
  your variable of that name.
- Ignored: `jobs_dir`, `quiet`, `debug`, `retry.wait_multiplier`, `retry.max_wait_sec`, a task's
  `source`, and top-level keys that start with `x-`, `_` or a dot.
- Refused: `install_only`, `skip_credential_checks`, `user_agent`, `source_jobs`,
  `verifier.disable`, `environment.stream`, any of `metrics` but the mean, and unknown keys.
"""

import builtins
import os
import re
import warnings
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, get_args, get_type_hints, is_typeddict

from harbor.models.job.config import JobConfig
from harbor.models.trial.error_policy import ERROR_POLICIES
from harbor.utils.env import get_required_host_vars, is_sensitive_env_key, redact_sensitive_value
from pydantic import BaseModel, ValidationError

from scoreledger.errors import InputError, did_you_mean
from scoreledger.ledger.secret_detection import is_path_or_url
from scoreledger.runner.agents.secrets import Scrubber

type ErrorAt = Callable[[str, str], InputError]  # from a place, such as agents[1].env, and why

_PLAIN_HARBOR = "remove it, or use `harbor run --plugin scoreledger`"
REFUSED = {
    "install_only": "every episode runs its agent: remove it, or use `harbor run`",
    "skip_credential_checks": "credentials are checked before a run: remove it, and set the key",
    "user_agent": f"a simulated user cannot be resumed or budgeted: {_PLAIN_HARBOR}",
    "source_jobs": "remove it: a sweep skips what has finished, and `regrade` grades again",
    "verifier.disable": "every episode is graded: remove it, or use `harbor run`",
    "environment.stream": f"`scoreledger view` shows an episode as it runs: {_PLAIN_HARBOR}",
}
# Harbor still reads these tables of its earlier releases, and drops what it does not know of them.
_OLD_KEYS = {
    "orchestrator": ("type", "n_concurrent_trials", "quiet", "retry", "kwargs"),
    "registry": ("name", "url", "path"),
}
_NO_SETTING = ("x-", "_", ".", "$schema")  # at the top, where people keep YAML anchors and notes
_MASKED = re.compile(r"(?s)\*{4}|.{4}\*{4}.{3}")
_PLAIN = re.compile(r"(?s).{0,7}|[a-z_-]+|[A-Z_]+|\d{,9}")  # such as AUTH_MODE=service_account


def checked_job(data: dict[str, Any], error_at: ErrorAt) -> JobConfig:
    if "task" in data and "agent" in data:
        raise error_at("", "it is one trial's config: give its job's config.json")
    _check_old_keys(data, error_at)
    settings = {key: value for key, value in data.items() if not str(key).startswith(_NO_SETTING)}
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            job = JobConfig.model_validate(settings, extra="forbid")
    except ValidationError as error:
        raise error_at(*_first_problem(error)) from error
    except TypeError as error:  # from Harbor's readers of old forms
        raise error_at("", f"Harbor cannot read it: {error}") from error
    for place, why in REFUSED.items():
        if reduce(getattr, place.split("."), job):
            raise error_at(place, why)
    for task in job.tasks:
        if task.name is not None and "/" not in task.name:
            raise error_at("tasks", f"a task's name is ORG/NAME, and not {task.name[:80]!r}")
    for number, metric in enumerate(job.metrics):
        if (kind := metric.type.value) != "mean":
            why = f"reports give no {kind}: remove it, and use `scoreledger sql` on the results"
            raise error_at(f"metrics[{number}].type", why)
    _check_exception_names(job, error_at)
    _check_variables(job, error_at)
    return job


def _check_exception_names(job: JobConfig, error_at: ErrorAt) -> None:
    """Any class may be named, so only a name that can match none is refused."""
    known = [*ERROR_POLICIES, *dir(builtins)]
    spellings = {name.lower(): name for name in known}
    for place, names in (
        ("retry.include_exceptions", job.retry.include_exceptions),
        ("override_error_policy", job.override_error_policy),
        ("retry.exclude_exceptions", job.retry.exclude_exceptions),
    ):
        for name in sorted(set(names or ()).difference(known)):
            if name.lower() in spellings or not (name.isascii() and name.isidentifier()):
                fix = did_you_mean(spellings.get(name.lower(), name), known, "give its class alone")
                raise error_at(place, f"no exception is called {name[:80]!r}: {fix}")


def _check_variables(job: JobConfig, error_at: ErrorAt) -> None:
    key_names = {agent.model_api_key_name for agent in job.agents}
    envs = {"environment": job.environment.env, "verifier": job.verifier.env}
    envs |= {f"agents[{number}]": agent.env for number, agent in enumerate(job.agents)}
    for place, env in envs.items():
        for name, value in env.items():
            try:
                env[name] = _checked_value(name, value, is_model_key=name in key_names)
            except InputError as error:
                raise error_at(f"{place}.env.{name}", str(error)) from error


def _checked_value(name: str, value: str, *, is_model_key: bool) -> str:
    """Text, or ${NAME}, which a resume or a worker fills in again."""
    own, template = os.environ.get(name), f"${{{name}}}"
    for variable, default in get_required_host_vars({name: value}):
        if variable in os.environ:
            return f"${{{variable}}}"
        if default is None:
            raise InputError(f"it needs ${variable}: set it")
        value = default
    if not (is_sensitive_env_key(name) or is_model_key):
        return value
    if _MASKED.fullmatch(value):
        # Another key of that name may be for another provider, and must not be sent to this one.
        if own and redact_sensitive_value(own) == value:
            return template
        raise InputError(
            f"Harbor masked this value when it saved the job: set ${name} to the same value, "
            f'or write "{template}" in its place'
        )
    if is_model_key or not _would_be_logged(name, value):
        return value
    if own == value:
        return template
    raise InputError(
        f'it may be a secret, and it would be logged: set ${name}, and write "{template}" here'
    )


def _would_be_logged(name: str, value: str) -> bool:
    """Harbor treats more names as secret than we do, and its users rely on that."""
    if _PLAIN.fullmatch(value) or is_path_or_url(os.fsencode(value)):
        return False
    if not is_sensitive_env_key(re.sub("(?i)author(?!iz)", "", name)):
        return False
    scrubber = Scrubber(env := {name: value})
    return bool(scrubber.for_log(scrubber.settings(env)) == env)


def _check_old_keys(data: dict[str, Any], error_at: ErrorAt) -> None:
    datasets = data["datasets"] if isinstance(data.get("datasets"), list) else []
    tables = [("", "orchestrator", data)]
    tables += [(f"datasets[{number}].", "registry", one) for number, one in enumerate(datasets)]
    for prefix, name, holder in tables:
        table = holder.get(name) if isinstance(holder, dict) else None
        if not isinstance(table, dict | None):
            raise error_at(prefix + name, f"it must be a table of {', '.join(_OLD_KEYS[name])}")
        for key in table or ():
            if key not in _OLD_KEYS[name]:
                raise error_at(f"{prefix}{name}.{key}", _unknown(key, _OLD_KEYS[name]))


def _first_problem(error: ValidationError) -> tuple[str, str]:
    """Returns its place and its reason. Pydantic's own message quotes the value, maybe a secret."""
    # A misspelt key also explains a missing one.
    problem = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
    place, kind, known = "", JobConfig, list[str]()
    for part in problem["loc"]:
        fields = _fields_of(kind)
        if isinstance(part, int):
            place += f"[{part}]"
        elif part in fields:
            place, kind = f"{place}.{part}", fields[part]
        elif part is problem["loc"][-1] or _is_mapping(kind):
            place, known = f"{place}.{part}", list(fields)
    if problem["type"] == "extra_forbidden":
        return place, _unknown(problem["loc"][-1], known)
    why = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "string_type" and not isinstance(problem["input"], dict | list | None):
        why += ": put it in quotes"
    return place, f"Harbor refuses it: {why}"


def _is_mapping(kind: Any) -> bool:
    return getattr(kind, "__origin__", None) is dict


def _fields_of(kind: Any) -> dict[str, Any]:
    """The fields of the table that a type holds, also within a list or a union."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    if is_typeddict(kind):
        return get_type_hints(kind)
    return next(filter(None, map(_fields_of, get_args(kind))), {})


def _unknown(key: object, known: Sequence[str]) -> str:
    fix = did_you_mean(str(key).lower(), known, f"remove it, or use {', '.join(known)}")
    return f"unknown key; {fix}"

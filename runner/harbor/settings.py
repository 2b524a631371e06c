"""Checks a user's Harbor settings, because Harbor silently drops a key that it does not know.

- `--agent-arg` sets a field of Harbor's `AgentConfig`, or else an argument of the agent.
- `--env-arg` sets a field of `EnvironmentConfig`, or else an option of the environment.
- `--trial-arg` sets any other field of `TrialConfig`, as in `verifier.override_timeout_sec=900`.

All are part of an episode's identity. No multiplier scales `--budget`. A task's steps share that
budget in the ratio of their own timeouts.

terminus-2 needs tmux in the sandbox. It also needs an API key, so set any value if your server
takes none.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from harbor.models.environment_type import EnvironmentType
from harbor.models.trial.config import AgentConfig, EnvironmentConfig, TrialConfig, VerifierConfig
from pydantic import BaseModel, ValidationError

from scoreledger.errors import InputError, did_you_mean
from scoreledger.files import normalised, normalised_key, user_path
from scoreledger.runner.agents import prompts
from scoreledger.runner.agents.steady import options as steady

# Fields of TrialConfig that the runner sets, and a user cannot.
RESERVED = (
    *("task", "agent", "user_agent", "trial_name", "trials_dir", "job_id"),
    *("source_trial", "install_only"),
)
# What an agent's settings may hold, beside its own arguments.
OUR_AGENT_KEYS = (
    *("model_name", "import_path", "env", "gateway", "prompt", "prompt_file"),
    *("arm", "tags", "extra_instructions", "harbor"),
)
_MAX_MULTIPLIER = 1000
_BUBBLEWRAP = "scoreledger:BubblewrapEnvironment"


def check_environment_name(name: object) -> str:
    known = sorted(["bubblewrap", *(kind.value for kind in EnvironmentType)])
    if isinstance(name, str) and ":" in name:
        return "bubblewrap" if name == _BUBBLEWRAP else name
    if (wanted := str(name).strip().lower()) == "local":
        raise InputError("no environment 'local': give --local, or local = true in a sweep file")
    if wanted not in known:
        raise InputError(f"no environment {name!r}: {_hint(wanted, known)}")
    return wanted


def environment_config(name: str, settings: Mapping[str, Any], **options: Any) -> dict[str, Any]:
    """Harbor's EnvironmentConfig, from a trial's settings. `options` are for bubblewrap alone."""
    config: dict[str, Any] = settings.get("environment", {})
    if name == "bubblewrap":
        return config | {"import_path": _BUBBLEWRAP, "kwargs": config.get("kwargs", {}) | options}
    return config | {"import_path" if ":" in name else "type": name}


def trial_settings(given: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Checks and normalises them, so that equivalent settings give the same episode id."""
    _check_keys(given, [key for key in TrialConfig.model_fields if key not in RESERVED], "")
    settings = {key: value for key, value in given.items() if value not in (None, {}, [])}
    if environment := settings.get("environment"):
        settings["environment"] = _with_kwargs(
            _table(environment, "environment"), EnvironmentConfig
        )
        options = settings["environment"].get("kwargs", {})
        for key in options.keys() & {"rootfs", "base"}:
            options[key] = str((folder / user_path(str(options[key]))).resolve())
    if verifier := settings.get("verifier"):
        known = [key for key in VerifierConfig.model_fields if key != "disable"]
        _check_keys(_table(verifier, "verifier"), known, "verifier.")
    checked = _validated(TrialConfig, settings | {"task": {"path": "."}})
    settings = _with_numbers_of(checked, settings)
    for key in [key for key in settings if key.endswith("_multiplier")]:
        if not 0 < settings[key] <= _MAX_MULTIPLIER:
            raise InputError(f"{key} must be above 0 and at most {_MAX_MULTIPLIER}")
    if settings.get("timeout_multiplier") == 1:
        del settings["timeout_multiplier"]
    return settings


def agent_settings(given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """A key that is no field of Harbor's AgentConfig is an argument for the agent itself.

    So are the prompt settings of a user's own class.
    """
    config = {key: value for key, value in given.items() if value is not None}
    if "command" in config:
        raise InputError(
            "a command runs on this machine with no sandbox: agree to that with `local = true` "
            "in a sweep, or LocalExecutor() in Python"
        )
    name = str(config.get("name", ""))
    if ":" in name and not name.startswith("acp:") and "import_path" not in config:
        config["import_path"] = config.pop("name")
    if str(config.get("import_path")).startswith("__main__:"):
        raise InputError("an agent runs in a process of its own: put its class in a module")
    if not (config.get("name") or config.get("import_path")):
        raise InputError(
            "name an agent, such as --agent claude-code, oracle or my_module:MyAgent; "
            'or run a script with --local --command "python agent.py"'
        )
    own_keys = ["gateway"]
    if config.get("import_path", steady.IMPORT_PATH) == steady.IMPORT_PATH:
        config = prompts.with_prompt_texts(config, folder)
        own_keys += [prompts.PROMPT, *[prompts.TERMINUS_TEMPLATE] * (name == "terminus-2")]
    ours = {key: config.pop(key) for key in own_keys if key in config}
    config = _with_kwargs(config, AgentConfig)
    if config.get("import_path", config.get("name")) in (steady.NAME, steady.IMPORT_PATH):
        config = _as_steady(config)
    _validated(
        AgentConfig, {k: v for k, v in config.items() if k not in ("env", "override_timeout_sec")}
    )
    return config | ours


def _as_steady(config: dict[str, Any]) -> dict[str, Any]:
    """steady may have another name in a sweep, to tell its settings apart."""
    given, known = config.get("kwargs", {}), steady.SteadyOptions.model_fields
    if unknown := [key for key in given if key not in known]:
        fix = _hint(unknown[0], [*known, "system_prompt_file", *OUR_AGENT_KEYS])
        raise InputError(f"steady has no setting {unknown[0]!r}: {fix}")
    try:
        settings = steady.SteadyOptions.model_validate(given).settings()
    except ValidationError as error:
        raise InputError(f"steady refuses the setting {first_problem(error)}") from error
    if not str(config.get("base_url", "${")).startswith(("http://", "https://", "${")):
        raise InputError("steady's base_url must begin with http:// or https://")
    return {"name": steady.NAME} | config | {"import_path": steady.IMPORT_PATH, "kwargs": settings}


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    return f"{place}: {problem['msg']}" if place else problem["msg"]


def _with_kwargs(table: dict[str, Any], model: type[BaseModel]) -> dict[str, Any]:
    """Moves the keys that the model lacks into `kwargs`."""
    known = model.model_fields
    fields = {key: value for key, value in normalised(table).items() if key in known}
    others = {key: value for key, value in table.items() if normalised_key(key) not in known}
    kwargs = _table(fields.pop("kwargs", {}), "kwargs") | others
    return fields | ({"kwargs": kwargs} if kwargs else {})


def _with_numbers_of(checked: BaseModel, table: dict[str, Any]) -> dict[str, Any]:
    """The table, with each number as Harbor parsed it: 2, 2.0 and "2" are one setting."""
    read = {key: getattr(checked, key) for key in table}
    numbers = {key: value for key, value in read.items() if isinstance(value, int | float)}
    inner = {
        key: _with_numbers_of(value, table[key])
        for key, value in read.items()
        if key in ("environment", "verifier")
    }
    return table | numbers | inner


def _table(value: object, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a table of settings")
    return value


def _validated[T: BaseModel](model: type[T], values: dict[str, Any]) -> T:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InputError(f"Harbor refuses the setting {first_problem(error)}") from error


def _check_keys(table: dict[str, Any], known: Collection[str], prefix: str) -> None:
    for key in table:
        if key not in known:
            raise InputError(f"a trial has no setting {prefix + key!r}: {_hint(key, known)}")


def _hint(word: str, known: Collection[str]) -> str:
    return did_you_mean(word, known, f"use one of {', '.join(known)}")

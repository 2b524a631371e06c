"""The flags of `harbor run`: each sets a key of a job config, is one of ours, or is refused."""

import inspect
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from typer import Option, TyperException

from scoreledger.cli.options import nested
from scoreledger.errors import InputError


class _Flag(NamedTuple):
    names: str
    key: str  # dotted; `agent` stands for each agent, and `source` for where the tasks are from
    kind: Literal["value", "switch", "list", "kwargs", "env", "json", "mcp", "tpu"] = "value"

    @property
    def parameter(self) -> str:
        return "harbor" + self.name.replace("-", "_")

    @property
    def name(self) -> str:
        return self.names.split()[0].partition("/")[0]


_PHASES = ("agent", "verifier", "agent-setup", "environment-build")
_RESOURCES = ("cpus", "memory-mb", "storage-mb", "gpus")
TAKEN = (
    _Flag("--path -p", "source.path"),
    _Flag("--dataset -d", "source.dataset"),
    _Flag("--task -t", "source.task"),
    _Flag("--repo", "source.repo"),
    _Flag("--registry-url", "source.registry_url"),
    _Flag("--registry-path", "source.registry_path"),
    _Flag("--task-git-url", "source.git_url"),
    _Flag("--task-git-commit", "source.git_commit_id"),
    _Flag("--include-task-name -i", "filters.task_names", "list"),
    _Flag("--exclude-task-name -x", "filters.exclude_task_names", "list"),
    _Flag("--n-tasks -l", "filters.n_tasks"),
    _Flag("--job-name", "job_name"),
    _Flag("--n-attempts", "n_attempts"),
    _Flag("--n-concurrent", "n_concurrent_trials"),
    _Flag("--n-concurrent-agents", "agent.n_concurrent"),
    _Flag("-r", "retry.max_retries"),
    _Flag("--retry-include", "retry.include_exceptions", "list"),
    _Flag("--retry-exclude", "retry.exclude_exceptions", "list"),
    _Flag("--agent-import-path", "agent.import_path"),
    _Flag("--agent-kwarg --ak", "agent.kwargs", "kwargs"),
    _Flag("--effort", "agent.kwargs.reasoning_effort"),
    _Flag("--agent-env --ae", "agent.env", "env"),
    _Flag("--base-url", "agent.base_url"),
    _Flag("--api-key-name", "agent.model_api_key_name"),
    _Flag("--api-format", "agent.model_api_format"),
    _Flag("--skip-model-parsing-and-provider-mapping --sm", "agent.skip_model_parsing", "switch"),
    _Flag("--allow-agent-host", "agent.extra_allowed_hosts", "list"),
    _Flag("--resume-trajectory", "agent.resume_trajectory", "switch"),
    _Flag("--load-trajectory", "agent.load_trajectory"),
    _Flag("--agent-include-logs", "agent.include_logs", "list"),
    _Flag("--agent-exclude-logs", "agent.exclude_logs", "list"),
    _Flag("--mcp-config", "agent.mcp_servers", "mcp"),
    _Flag("--skill --skills", "agent.skills", "list"),
    *(
        _Flag(f"--{one}-timeout-multiplier", f"{one.replace('-', '_')}_timeout_multiplier")
        for one in _PHASES
    ),
    *(
        _Flag(f"--override-{one}", f"environment.override_{one.replace('-', '_')}")
        for one in _RESOURCES
    ),
    _Flag("--override-tpu", "environment.override_tpu", "tpu"),
    _Flag("--cpus", "environment.cpu_enforcement_policy"),
    _Flag("--memory", "environment.memory_enforcement_policy"),
    _Flag("--environment-kwarg --ek", "environment.kwargs", "kwargs"),
    _Flag("--force-build/--no-force-build", "environment.force_build", "switch"),
    _Flag("--delete/--no-delete", "environment.delete", "switch"),
    _Flag("--mounts --mounts-json", "environment.mounts", "json"),
    _Flag("--extra-docker-compose", "environment.extra_docker_compose", "list"),
    _Flag("--allow-environment-host", "environment.extra_allowed_hosts", "list"),
    _Flag("--verifier --verifier-import-path", "verifier.import_path"),
    _Flag("--verifier-kwarg", "verifier.kwargs", "kwargs"),
    _Flag("--verifier-env --ve", "verifier.env", "env"),
    _Flag("--verifier-include-logs", "verifier.include_logs", "list"),
    _Flag("--verifier-exclude-logs", "verifier.exclude_logs", "list"),
    _Flag("--allow-verifier-host", "verifier.extra_allowed_hosts", "list"),
    _Flag("--artifact", "artifacts", "list"),
    _Flag("--extra-instruction", "extra_instructions", "list"),
    _Flag("--extra-instruction-path", "extra_instruction_paths", "list"),
    # They change only what Harbor prints or asks.
    _Flag("--quiet --silent -q", "quiet", "switch"),
    _Flag("--debug", "debug", "switch"),
    _Flag("--yes -y", "x-yes", "switch"),
)

_PLAIN_HARBOR = "use `harbor run --plugin scoreledger`"
_FIXES = {
    "-c --config": "run a job config with `scoreledger sweep FILE`",
    "-o --jobs-dir": "results go to --lab, and `scoreledger export --to harbor` writes jobs",
    "--print-config": "--dry-run prints the plan",
    "--diff": "a run skips what has finished, and --dry-run shows what is left",
    "--env-file": "export its variables first, as with `set -a; . ./.env`",
    "--environment-import-path": "give the import path to --env",
    "--install-only --disable-verification": "every episode is run and graded: use `harbor run`",
    "--skip-credential-checks": "credentials are checked before a run: set the key",
    "--stream": "`scoreledger view` shows an episode as it runs",
    "--plugin --pk --plugin-kwarg": f"plugins need Harbor's own job: {_PLAIN_HARBOR}",
    "--user-agent --user-model --uk --user-agent-kwarg --user-persona-path --bridge --bk "
    "--user-prompt-template-path --bridge-prompt-path --bridge-kwarg": (
        f"a simulated user cannot be resumed or budgeted: {_PLAIN_HARBOR}"
    ),
    "--export-traces --export-sharegpt --export-episodes --export-push --export-repo "
    "--export-instruction-metadata --export-verifier-metadata --upload --public --private "
    "--share --share-user --org": (
        "afterwards, `scoreledger export --to harbor` writes a job for Harbor's own commands"
    ),
    "--launch --server --watch --use-static-ip --credential-mode --one-off-secret "
    "--stored-secret --no-secrets --registry-secret": (
        "it is for Harbor's servers, and --detach leaves a run to a lab's own workers"
    ),
    "--enable-verification --no-stream --no-export-traces --no-export-sharegpt --no-export-push "
    "--no-export-instruction-metadata --no-export-verifier-metadata": (
        "that is always the case here: leave it out"
    ),
}
REFUSED = {name: fix for names, fix in _FIXES.items() for name in names.split()}
_OF_ONE_TASK = ("task", "git_url", "git_commit_id")
_IN_A_SWEEP = {"-n": "--concurrent", "--n-concurrent": "--concurrent", "-r": "--max-retries"}


def parameters() -> Iterator[inspect.Parameter]:
    """For Typer. They are hidden, since there are twice as many as we have of our own."""
    for flag in TAKEN:
        kind: Any = {"switch": bool | None}.get(flag.kind, list[str] | None)
        kind = str | None if flag.kind in ("value", "json", "tpu") else kind
        option = Annotated[kind, Option(*flag.names.split(), hidden=True)]
        yield inspect.Parameter(
            flag.parameter, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option
        )


def why_unknown(error: TyperException) -> str | None:
    """For an option that a command does not have, if it is one of Harbor's."""
    name = getattr(error, "option_name", "")
    command = getattr(getattr(error, "ctx", None), "info_name", "")
    if command == "sweep" and name in _IN_A_SWEEP:
        return f"Harbor's {name} is {_IN_A_SWEEP[name]} here"
    if command in ("run", "sweep") and name in REFUSED:
        return f"Harbor's {name} is not supported here: {REFUSED[name]}"
    taken = "-a --agent -m --model -k " + " ".join(flag.names for flag in TAKEN)
    if command == "sweep" and name in taken.replace("/", " ").split():
        return f"`sweep` takes no {name}: put that setting in the file, or use `scoreledger run`"
    return None


class HarborFlags:
    """The Harbor flags that a command was given, as a job config."""

    def __init__(self, given: dict[_Flag, Any]) -> None:
        self._given = given

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "HarborFlags | None":
        """Takes them out of a command's options. None where it was given none."""
        values = {flag: options.pop(flag.parameter) for flag in TAKEN}
        given = {flag: value for flag, value in values.items() if value is not None}
        return cls(given) if given else None

    @property
    def names(self) -> list[str]:
        return [flag.name for flag in self._given]

    def job(
        self, ours: Mapping[str, Any], *, has_targets: bool
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The config, and the filters that are left for the command's own TASKs.

        `ours` has what our own flags give for some keys.
        """
        values = {key: value for key, value in ours.items() if value is not None}
        for flag, given in self._given.items():
            if flag.key in values:
                raise InputError(f"{flag.name} sets what another of these flags does: give one")
            values[flag.key] = _value_of(flag, given)
        job = nested(values)
        job["agents"] = [job.pop("agent", {})]
        source, filters = job.pop("source", {}), job.pop("filters", {})
        if "n_tasks" in filters:
            if not filters["n_tasks"].isdecimal():
                raise InputError("--n-tasks takes a whole number")
            filters["n_tasks"] = int(filters["n_tasks"])
        if not source:
            return job, filters
        if has_targets:
            raise InputError(f"{self.names[0]} takes the place of TASK: give one of the two")
        return job | _tasks(source, filters), {}

    def error(self, place: str, problem: str) -> InputError:
        """An error that names the flag instead of its key in the config."""
        key = place.lstrip(".").replace("agents[0]", "agent")
        key = "source." if key.startswith(("datasets", "tasks")) else key
        fits = (
            f.name for f in self._given if key and (f.key.startswith(key) or key.startswith(f.key))
        )
        return InputError(f"{name}: {problem}" if (name := next(fits, None)) else problem)


def _value_of(flag: _Flag, given: Any) -> Any:
    from harbor.cli import utils
    from pydantic import ValidationError

    from scoreledger.runner.harbor.settings import first_problem

    if flag.kind in ("kwargs", "env") and not all("=" in pair for pair in given):
        raise InputError(f"{flag.name} takes KEY=VALUE")
    try:
        match flag.kind:
            case "kwargs":
                return utils.parse_kwargs(given)
            case "env":
                return utils.parse_env_vars(given)
            case "json":
                return json.loads(given)
            case "tpu":
                return utils.parse_tpu_spec(given)
            case "mcp":
                return [one for path in given for one in utils.load_mcp_servers(Path(path))]
    except Exception as error:  # of JSON, YAML, TOML, a model or the disk
        said = first_problem(error) if isinstance(error, ValidationError) else str(error)
        raise InputError(f"{flag.name}: {said.partition('\n')[0]}") from error
    return given


def _tasks(source: dict[str, str], filters: dict[str, Any]) -> dict[str, Any]:
    """As `harbor run` reads them, but a flag that it would drop in silence is refused."""
    from harbor.models.task.task import Task

    given = set(source)
    if given == {"task"} and not filters:
        name, _, ref = source["task"].partition("@")
        return {"tasks": [{"name": name, "ref": ref or "latest"}]}
    if {"path", "git_url"} <= given <= {"path", "git_url", "git_commit_id"} and not filters:
        return {"tasks": [source]}
    if given == {"path"} and Task.is_valid_dir(source["path"]):
        return {"tasks": [source]}
    name, _, version = source.pop("dataset", "").partition("@")
    if "/" in name and given == {"dataset"}:
        return {"datasets": [{"name": name, "ref": version or "latest"} | filters]}
    is_named = name and "/" not in name and given <= {"dataset", "registry_url", "registry_path"}
    if given == {"path"} or is_named or ("repo" in given and given.isdisjoint(_OF_ONE_TASK)):
        return {"datasets": [source | {"name": name or None, "version": version or None} | filters]}
    raise InputError(
        "name the tasks in one way: -p FOLDER, -d NAME@VERSION with any --registry-path, "
        "-d ORG/NAME, --repo URL, -t ORG/NAME, or -p PATH with --task-git-url; "
        "the last two take no filter"
    )

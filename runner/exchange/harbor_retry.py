"""Runs trials of an imported job again, with Harbor itself and the job's own settings.

`resume --retry` uses Harbor, so that the new trials have the same evidence and headline as the old.
The job must still be where you imported it from. Its folder is only read, and the new trials'
folders go to the lab's `logs/`. A secret that Harbor masked comes from your variable of that name.
If the tasks have moved, give `--tasks-dir`.
"""

import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harbor.job_plan import JobPlan
from harbor.models.job.config import JobConfig
from harbor.models.trial.config import AgentConfig, TaskConfig, TrialConfig
from pydantic import ValidationError

from scoreledger.errors import InputError
from scoreledger.files import remove_folder
from scoreledger.foreign_json import as_name, part
from scoreledger.lab.masked_logs import mask_file, masked_log
from scoreledger.ledger.canonical_json import digest
from scoreledger.runner.agents.environment_variables import inherited_variables
from scoreledger.runner.agents.secrets import Scrubber, required_variable
from scoreledger.runner.exchange.foreign_job import last_part
from scoreledger.runner.harbor.settings import first_problem
from scoreledger.runner.tasks.catalogue import Catalogue
from scoreledger.runner.traces.files import TrialFiles, tail_of
from scoreledger.system.process_launcher import FORK_SERVER

type Config = dict[str, Any]  # a TrialConfig as JSON, since its model masks secrets when written

_MASKED = "****"  # how Harbor writes a secret that was not in a variable of the same name
_SHUTDOWN_SEC = 60.0
_TRIAL = "trial"
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


class JobOnDisk:
    """The settings of each trial that a job planned, by the trial's name."""

    def __init__(self, folder: Path, trial_folders: Sequence[Path], catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._config = TrialFiles(folder).object_or_empty("config.json")
        self._configs = dict(map(_name_and_config, trial_folders))
        self.working_folder = _where_harbor_ran(folder, self._config)

    @property
    def concurrency(self) -> int:
        given = (part(self._config, "orchestrator") | self._config).get("n_concurrent_trials")
        return given if isinstance(given, int) and given > 0 else 4

    @property
    def names(self) -> list[str]:
        return list(self._configs)

    def has_settings_of(self, name: str) -> bool:
        return bool(self._configs.get(name))

    async def add_planned(self, planned: int | None) -> None:
        """Works out, from the job's config, the trials that left no folder or no settings.

        Raises InputError unless that plan agrees with the trials that are there.
        """
        unused = defaultdict[str, list[TrialConfig]](list)
        for trial in (trials := await self._planned_trials()):
            unused[_task_and_agent(trial.task, trial.agent)].append(trial)
        begun = [_task_and_agent(*_validated(one)) for one in self._configs.values() if one]
        if len(trials) != (planned or len(trials)) or not all(
            unused[key] and unused[key].pop() for key in begun
        ):
            raise InputError("its config.json no longer matches the trials that it ran")
        unread = [name for name, config in self._configs.items() if not config]
        for key, left in unused.items():
            for number, trial in enumerate(left):
                start = trial.trial_name.rpartition("__")[0] + "__"
                if name := next((one for one in unread if one.startswith(start)), None):
                    unread.remove(name)
                name = name or start + digest([key, number])[:7]  # the same each time
                self._configs[name] = trial.model_dump(mode="json", exclude_defaults=True)

    def config_to_run(self, name: str) -> Config:
        """Raises InputError if this machine lacks its task or one of its secrets."""
        if not (config := self._configs.get(name)):
            raise InputError(f"the job's folder does not hold the settings of {name}")
        task = part(config, "task")
        if task.get("path") and not task.get("git_url"):
            task = task | {"path": str(self._find_task(str(task["path"])))}
        ready: Config = _with_secrets(config | {"task": task, "trial_name": name})
        _validated(ready)
        return ready

    async def _planned_trials(self) -> list[TrialConfig]:
        if not self._config:
            raise InputError("its config.json is missing")
        try:
            job = JobConfig.model_validate(self._config)
            for dataset in job.datasets:
                if dataset.path and not dataset.repo:
                    dataset.path = self._find_dataset(dataset.path)
                if dataset.registry_path and not dataset.repo:
                    dataset.registry_path = self.working_folder / dataset.registry_path
            tasks = await JobPlan.resolve_task_configs(job)
        except Exception as error:
            said = first_problem(error) if isinstance(error, ValidationError) else str(error)
            raise InputError(f"Harbor cannot list its tasks ({said[:300]})") from error
        return JobPlan.build_trial_configs(job, tasks, job_id=None)  # type: ignore[arg-type]

    def _find_task(self, given: str) -> Path:
        for path in (self.working_folder / given, Path.cwd() / given):
            if os.path.isfile(path / "task.toml"):
                return path
        tasks = self._catalogue.tasks()
        found = [name for name in tasks if last_part(name) == last_part(given)]
        if len(found) != 1:
            raise InputError(
                f"its task {given} is not here: name a folder that holds it, as in "
                "`scoreledger --tasks-dir FOLDER resume --retry`"
            )
        return tasks[found[0]].resolve()

    def _find_dataset(self, given: Path) -> Path:
        if os.path.isdir(path := self.working_folder / given):
            return path
        some = next((part(one, "task") for one in self._configs.values() if one), {})
        return self._find_task(str(some.get("path") or given)).parent


def finished_trial(folder: Path) -> Path | None:
    """The trial that `run_trial` left in this folder, if it came to its end."""
    return folder / _TRIAL if os.path.isdir(folder / _TRIAL) else None


async def run_trial(config: Config, folder: Path, working_folder: Path) -> None:
    """Raises InputError, with Harbor's last words, where it does not begin the trial."""
    remove_folder(folder)
    folder.mkdir(parents=True, mode=0o700)
    file, log, mask = folder / "config.json", folder / "harbor.log", Scrubber(config).mask()
    file.write_text(json.dumps(config | {"trials_dir": str(folder / "running")}))
    try:
        async with masked_log(log, mask) as output:
            tree = FORK_SERVER.start(
                [sys.executable, "-P", "-m", "harbor.cli.main", "trial", "start", "-c", str(file)],
                _SHUTDOWN_SEC,
                leads=True,  # so that Harbor takes its sandbox down
                cwd=working_folder,
                env=inherited_variables() | {"COLUMNS": "1000"},
                stdout=output,
                stderr=output,
            )
            try:
                await tree.wait()
            finally:
                await tree.stop()
    finally:
        file.unlink()
        for path in folder.rglob("*"):
            if path.is_file() and not path.is_symlink():
                mask_file(path, mask.for_records)
    if not os.path.isfile((trial := folder / "running" / config["trial_name"]) / "result.json"):
        said = _COLOURS.sub("", tail_of(log)).rpartition("\n")[2]
        raise InputError(f"Harbor did not run {config['trial_name']}: {said}")
    trial.rename(folder / _TRIAL)


def _name_and_config(folder: Path) -> tuple[str, Config]:
    files = TrialFiles(folder)
    result = files.object_or_empty("result.json")
    config = part(result, "config") or files.object_or_empty("config.json")
    names = (result.get("trial_name"), config.get("trial_name"), folder.name)
    return next(filter(None, map(as_name, names))), config


def _where_harbor_ran(job_folder: Path, config: Config) -> Path:
    """Relative paths in the job's settings start there. By default it is the current folder."""
    jobs = Path(str(config.get("jobs_dir") or "jobs")).parts
    above = job_folder.parent.parts
    return Path(*above[: -len(jobs)]) if jobs and above[-len(jobs) :] == jobs else Path.cwd()


def _validated(config: Config) -> tuple[TaskConfig, AgentConfig]:
    try:
        trial = TrialConfig.model_validate(config)
    except ValidationError as error:
        raise InputError(f"Harbor refuses a trial's setting {first_problem(error)}") from error
    if "/" in trial.trial_name or trial.trial_name.startswith("."):
        raise InputError(f"{trial.trial_name!r} is not a valid name for a trial's folder")
    return trial.task, trial.agent


def _task_and_agent(task: TaskConfig, agent: AgentConfig) -> str:
    who = [agent.name, agent.import_path, agent.model_name, agent.kwargs, agent.env]
    return json.dumps([last_part(task.get_task_id().get_name()), who], sort_keys=True)


def _with_secrets(value: Any, key: str = "", table: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _with_secrets(item, name, key) for name, item in value.items()}
    if not (table == "env" and _MASKED in str(value)):
        return value
    required_variable(key)
    return f"${{{key}}}"

"""Runs a logged episode's trial again, using only the settings that can be trusted."""

import os
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from scoreledger.errors import InputError
from scoreledger.foreign_json import part
from scoreledger.judge.protocol import Ending
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.secret_masking import Mask
from scoreledger.runner.agents.from_log import launcher_for_resume
from scoreledger.runner.agents.from_settings import AgentLauncher, AgentRecord
from scoreledger.runner.agents.secrets import with_stand_ins
from scoreledger.runner.episode.executor_interface import ExecutionContext
from scoreledger.runner.executors.harbor import HarborExecutor
from scoreledger.runner.harbor import task_copy
from scoreledger.runner.harbor.host import supervisor
from scoreledger.runner.harbor.host.preflight import check_task
from scoreledger.runner.harbor.protocol import CodeAccess
from scoreledger.runner.tasks.task import Task
from scoreledger.runner.traces.files import ARTIFACT
from scoreledger.system import bubblewrap, docker_engine

# Any other could name a file or a program of ours, or change the image or what the tests check.
_HARMLESS = {
    "environment": ("override_cpus", "override_memory_mb"),
    "verifier": ("override_timeout_sec", "max_timeout_sec"),
}
_NEEDING_FILES = ("skills", "load_trajectory")  # of an agent's settings


class RerunExecutor(HarborExecutor):
    _record: AgentRecord
    _access: CodeAccess

    @classmethod
    def of(
        cls,
        spec: EpisodeSpec,
        record: AgentRecord,
        task: Task,
        access: CodeAccess,
        *,
        is_own_task: bool,
    ) -> "RerunExecutor":
        """Raises InputError if this machine cannot run it."""
        known = os.environ if access.as_logged else {}
        isolation, settings = spec.isolation, with_stand_ins(spec.settings or {}, known)
        if not access.as_logged:
            _check_stranger(record)
            isolation = _isolation_for_stranger(spec, task, access, is_own_task=is_own_task)
            settings = _harmless(settings)
        executor = cls(isolation, **settings)
        executor._record = replace(record, config=with_stand_ins(record.config, known), needs=[])
        executor._access = access
        check_task(task, isolation, part(settings, "environment", "kwargs"))
        return executor

    def launcher(self, scratch: Path) -> AgentLauncher:
        if self._access.as_logged:
            return launcher_for_resume(self._record, scratch)
        return AgentLauncher(self._record.config, scratch, Mask())

    async def run(self, context: ExecutionContext) -> Ending:
        confined = None if self._access.as_logged else self._record
        ending = await supervisor.run_trial(context, self._with_secrets, self._access, confined)
        return await context.with_artifact(ending, context.workspace.session / ARTIFACT)


def _check_stranger(record: AgentRecord) -> None:
    if obstacle := bubblewrap.why_unavailable():
        raise InputError(f"its agent's own process needs a sandbox, and {obstacle}")
    if setting := next(filter(record.config.get, _NEEDING_FILES), None):
        raise InputError(f"its agent was given {setting}, whose files the log does not hold")


def _isolation_for_stranger(
    spec: EpisodeSpec, task: Task, access: CodeAccess, *, is_own_task: bool
) -> str:
    """Docker's builds have the network, and a Compose file can mount any folder of ours."""
    if spec.isolation == "bubblewrap" or not access.network:
        return "bubblewrap"
    if task_copy.read_compose(task.folder, is_judged=bool(task.rules)) and not is_own_task:
        raise InputError("its task has a Compose file, which is run only from your own --task")
    return "bubblewrap" if docker_engine.why_unavailable() else "docker"


def _harmless(settings: dict[str, Any]) -> dict[str, Any]:
    kept = {
        name: value
        for name, value in settings.items()
        if name.endswith("_multiplier") or name == "extra_instructions"
    }
    for table, names in _HARMLESS.items():
        kept[table] = {name: one for name, one in part(settings, table).items() if name in names}
    # Without these, bubblewrap would not give the task the image that it had.
    options = part(settings, "environment", "kwargs")
    if chosen := {name: options[name] for name in ("image", "as_root") if name in options}:
        kept["environment"]["kwargs"] = chosen
    return kept

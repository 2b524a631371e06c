"""What the runner needs of an executor."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from scoreledger.judge.protocol import Ending
from scoreledger.ledger.errors import InputError
from scoreledger.ledger.spec import EpisodeSpec, Evidence, Limits
from scoreledger.runner.agent.description import Agent, Launcher, describe_agent
from scoreledger.runner.launch import Launch
from scoreledger.runner.task.folder import Task
from scoreledger.runner.workspace import Workspace


class Executor(ABC):
    """Its members are scoreledger's own affair: users only make one and pass it to `Lab`."""

    name: ClassVar[str]
    default_agent_name: ClassVar[str]
    sets_up_sandboxes: ClassVar[bool] = False
    isolation: str = "none"
    settings: dict[str, Any] | None = None  # as they are logged

    def overridden(self, overrides: Mapping[str, Any]) -> "Executor":
        if overrides:
            raise InputError(f"the {self.name} executor has no setting {min(overrides)!r}")
        return self

    def describe(self, config: Mapping[str, Any], folder: Path) -> Agent:
        return describe_agent(config, self.default_agent_name, folder)

    def agent_version(self, agent: Agent) -> str | None:
        """None where only the running agent can tell."""
        return agent.digest[:8]

    def default_time_sec(self, task: Task, agent: Agent) -> float:
        return agent.time_sec or sum(task.step_times)

    @abstractmethod
    def evidence(self, task: Task) -> Evidence: ...

    @abstractmethod
    def check(self, task: Task, agent: Agent, limits: Limits) -> None:
        """Raises InputError, before anything is logged, for what it cannot run."""

    def check_machine(self, spec: EpisodeSpec, launcher: Launcher) -> None:  # noqa: B027
        """Raises InputError where this machine lacks something, before a start or a resume."""

    @abstractmethod
    async def run(self, launch: Launch) -> Ending:
        """Runs the agent until it ends or its budget does. When cancelled, leaves none of it."""

    @abstractmethod
    async def stop_leftovers(self, workspace: Workspace) -> None:
        """Ends an agent that an earlier runner left at work on the same episode."""

    async def forget(self, workspace: Workspace) -> None:  # noqa: B027
        """Removes what it kept for a resume, once the try has its result."""

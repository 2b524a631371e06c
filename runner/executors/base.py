"""What the runner needs of an executor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from scoreledger.judge.protocol import Ending
from scoreledger.ledger.spec import EpisodeSpec, Evidence
from scoreledger.runner.agent.description import Agent, Launcher
from scoreledger.runner.task.folder import Task


@dataclass(frozen=True)
class Launch:
    spec: EpisodeSpec
    launcher: Launcher
    env: dict[str, str]  # what scoreledger tells the agent
    logs: Path


class Executor(ABC):
    """Its members are scoreledger's own affair: users only make one and pass it to `Lab`."""

    name: ClassVar[str]
    isolation: ClassVar[str]
    evidence: ClassVar[Evidence]
    default_agent_name: ClassVar[str]

    @abstractmethod
    def check(self, task: Task, agent: Agent) -> None:
        """Raises InputError, before anything is logged, for a pair that it cannot run."""

    @abstractmethod
    async def run(self, launch: Launch) -> Ending:
        """Runs the agent to its end. When cancelled, leaves nothing of it running."""

    @abstractmethod
    async def stop_leftovers(self, work_folder: Path) -> None:
        """Ends an agent that an earlier runner left at work on the same episode."""

"""Made-up scores, for trying out a plan or a report."""

from pathlib import Path

from scoreledger.judge.protocol import Ending
from scoreledger.runner.agent.description import Agent
from scoreledger.runner.executors.base import Executor, Launch
from scoreledger.runner.task.folder import Task


class FakeExecutor(Executor):
    """Runs no agent and no scorer. Its results are logged as `simulated`, apart from real ones."""

    name = "fake"
    isolation = "none"
    evidence = "simulated"
    default_agent_name = "fake"

    def check(self, task: Task, agent: Agent) -> None:
        """Any pair will do."""

    async def run(self, launch: Launch) -> Ending:
        return Ending("completed", reward=(int(launch.spec.id, 16) % 100 + 1) / 100)

    async def stop_leftovers(self, work_folder: Path) -> None:
        """It starts no process."""

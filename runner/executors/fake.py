"""Made-up scores, for trying out a plan or a report."""

from scoreledger.judge.protocol import Ending
from scoreledger.ledger.episode_spec import Evidence, Limits
from scoreledger.runner.agents.from_settings import Agent
from scoreledger.runner.episode.executor_interface import ExecutionContext, Executor
from scoreledger.runner.episode.workspace import Workspace
from scoreledger.runner.tasks.task import Task


class FakeExecutor(Executor):
    """Runs no agent and no scorer. Its results are logged as `simulated`, apart from real ones."""

    name = "fake"
    default_agent_name = "fake"

    def evidence(self, task: Task) -> Evidence:
        return "simulated"

    def check(self, task: Task, agent: Agent, limits: Limits) -> None:
        """Accepts any task and agent."""

    async def run(self, context: ExecutionContext) -> Ending:
        return Ending("completed", reward=(int(context.spec.id, 16) % 100 + 1) / 100)

    async def stop_leftovers(self, workspace: Workspace) -> None:
        """It starts no process."""

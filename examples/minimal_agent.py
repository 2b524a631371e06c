"""The least that a Harbor agent needs. It shrinks three circles until the judge accepts them.

    scoreledger run circle-packing --env bubblewrap --agent examples.minimal_agent:MinimalAgent

Its loop runs on the host, as a model's would, and it acts on the sandbox through `exec`.
"""

import json
import shlex

from harbor.agents.base import BaseAgent
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

CENTRES = [(0.25, 0.25), (0.75, 0.25), (0.25, 0.75)]
SUBMIT = """python3 -c '
import os, urllib.request
solution = open("/app/solution.json", "rb").read()
print(urllib.request.urlopen(os.environ["JUDGE_URL"] + "/submit", solution).read().decode())'"""


class MinimalAgent(BaseAgent):
    @staticmethod
    def name() -> str:
        return "minimal"

    def version(self) -> str:
        return "1.0"

    async def setup(self, environment: BaseEnvironment) -> None:
        """Install tools here: it is not charged to the budget."""

    async def run(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        for radius in (0.35, 0.3, 0.25, 0.2):
            # After each call to a model, set context.n_input_tokens, n_output_tokens and cost_usd
            # to the totals so far. They are read while you await, and the budget's limits hold.
            solution = json.dumps({"circles": [[x, y, radius] for x, y in CENTRES]})
            await environment.exec(f"echo {shlex.quote(solution)} > /app/solution.json")
            verdict = json.loads((await environment.exec(SUBMIT)).stdout)
            if verdict["score"]:
                return

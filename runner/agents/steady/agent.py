"""steady as Harbor sees it: the agent's class, and its usage and trajectory in Harbor's formats."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harbor.agents.agent_auth_resolution import (
    PROVIDERS,
    ModelConnectionSpec,
    ResolvedModelConnection,
    require_api_key_for_default_endpoint,
)
from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext, ModelUsage

from scoreledger.runner.agents.environment_variables import URL
from scoreledger.runner.agents.steady.conversation import Event
from scoreledger.runner.agents.steady.journal import Journal, write_log
from scoreledger.runner.agents.steady.options import NAME, SteadyOptions
from scoreledger.runner.agents.steady.runner_client import RunInfo, RunnerClient

_METRICS = {
    "n_input_tokens": "prompt_tokens",
    "n_output_tokens": "completion_tokens",
    "n_cache_tokens": "cached_tokens",
    "cost_usd": "cost_usd",
}
VERSION = "1"  # raise it with any change to what the model is told or can do


class SteadyAgent(BaseAgent):
    """An agent whose loop runs on the host. `SteadyOptions` has its settings."""

    MODEL_CONNECTION = ModelConnectionSpec(
        base_url_destination_names={"default": None},
        # LiteLLM adds no version to Gemini's base URL.
        base_url_overrides={("gemini", None): f"{PROVIDERS['gemini'].base_url}/v1beta"},
    )
    capabilities = AgentCapabilities(base_url=True, reasoning_effort=True, atif=True, resume=True)
    options_model = SteadyOptions
    options: SteadyOptions
    uses_ledger = True

    @staticmethod
    def name() -> str:
        return NAME

    def version(self) -> str:
        return VERSION

    @classmethod
    def check_model_credentials(
        cls,
        connection: ResolvedModelConnection,
        *,
        kwargs: dict[str, Any],
        env: Mapping[str, str],
        explicit_env: Mapping[str, str] | None = None,
    ) -> None:
        require_api_key_for_default_endpoint(connection, NAME)

    async def setup(self, environment: BaseEnvironment) -> None:
        # It loads LiteLLM, which takes seconds: only in a trial, and before the clock starts.
        from scoreledger.runner.agents.steady.model_calls import Model

        if not self.model_name:
            raise ValueError(f"{NAME} needs a model: give one with --model")
        self._model = Model(self.model_name, self.model_connection, self.options)
        url = os.environ.get(URL)  # plain Harbor has none
        self._journal = Journal(self.logs_dir, RunnerClient(url) if url else None)

    async def run(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        await self._run_loop(instruction, environment, context, keeps_conversation=False)

    async def resume(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        """Starts a task's next step in the same conversation. After a crash, `run` is called
        instead."""
        await self._run_loop(instruction, environment, context, keeps_conversation=True)

    async def _run_loop(
        self,
        instruction: str,
        environment: BaseEnvironment,
        context: AgentContext,
        *,
        keeps_conversation: bool,
    ) -> None:
        from scoreledger.runner.agents.steady.loop import Loop

        info = RunInfo.of(self._extra_env, self.options.time_limit_sec)
        loop = Loop(self.options, info, self._model, self._journal, environment)
        try:
            await loop.run(instruction, keeps_conversation=keeps_conversation)
        finally:
            _report_to_harbor(self._journal.of_this_run(), context, self.logs_dir)


def _report_to_harbor(events: Sequence[Event], context: AgentContext, logs: Path) -> None:
    replies = [event.data for event in events if event.event_type == "llm.end"]
    totals = _totals(replies)
    for name, total in totals.items():
        setattr(context, name, total)
    context.model_usage = {
        model: ModelUsage(**_totals([reply for reply in replies if reply["model"] == model]))
        for model in dict.fromkeys(reply["model"] for reply in replies)
    }
    if steps := list(_trajectory_steps(events)):
        whole = {
            "schema_version": "ATIF-v1.6",
            "session_id": events[0].run_id,
            "agent": {"name": NAME, "version": VERSION, "model_name": events[0].data.get("model")},
            "steps": [step | {"step_id": n} for n, step in enumerate(steps, start=1)],
            "final_metrics": {f"total_{_METRICS[name]}": total for name, total in totals.items()},
        }
        write_log(logs / "trajectory.json", json.dumps(whole, indent=1).encode())


def _totals(replies: Sequence[dict[str, Any]]) -> dict[str, Any]:
    amounts = {name: [r["usage"][name] for r in replies if name in r["usage"]] for name in _METRICS}
    return {name: sum(known) for name, known in amounts.items() if known}


def _trajectory_steps(events: Sequence[Event]) -> Iterator[dict[str, Any]]:
    """Yields ATIF steps. A step's tool results are added after it has been yielded."""
    results: list[dict[str, Any]] = []
    unanswered: list[str] = []
    for event in events:
        data = event.data
        at = {"timestamp": datetime.fromtimestamp(event.timestamp, UTC).isoformat()}
        match event.event_type:
            case "agent.start":
                yield at | {"source": "system", "message": data["system"]}
                yield at | {"source": "user", "message": data["instruction"]}
            case "agent.message":
                yield at | {"source": "user", "message": data["text"]}
            case "llm.end":
                step: dict[str, Any] = at | _reply_step(data)
                if unanswered := [call["tool_call_id"] for call in step.get("tool_calls", ())]:
                    step["observation"] = {"results": (results := [])}
                yield step
                if data["note"]:
                    yield at | {"source": "user", "message": data["note"]}
            case "tool.end" if unanswered:
                results.append({"source_call_id": unanswered.pop(0), "content": data["output"]})


def _reply_step(data: dict[str, Any]) -> dict[str, Any]:
    message = data["message"]
    step = {"source": "agent", "model_name": data["model"], "message": message["content"] or ""}
    step["metrics"] = {_METRICS[name]: amount for name, amount in data["usage"].items()}
    if reasoning := message.get("reasoning_content"):
        step["reasoning_content"] = reasoning
    if not data["fault"] and (calls := message.get("tool_calls")):
        step["tool_calls"] = [
            {
                "tool_call_id": call["id"],
                "function_name": call["function"]["name"],
                "arguments": json.loads(call["function"]["arguments"]),
            }
            for call in calls
        ]
    return step

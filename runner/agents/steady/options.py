"""The settings of steady. Each remedy can be turned off, so that a sweep can measure its worth."""

from typing import Annotated, Any, Literal

from harbor.agents.options import AgentOptions
from pydantic import Field, field_validator

NAME = "steady"
IMPORT_PATH = "scoreledger:SteadyAgent"

type _Seconds = Annotated[float, Field(gt=0, le=10**7)]
type _Fact = Literal[
    "max_input_tokens",
    "max_output_tokens",
    "input_cost_per_token",
    "output_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
]
type _Retries = Annotated[int, Field(ge=0, le=1000)]
type _Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max", "default"]


class SteadyOptions(AgentOptions):
    """The settings that steady takes.

    Give these with `--agent-arg`. All are part of the episode's identity, with their defaults.
    """

    system_prompt: Annotated[str, Field(min_length=1)] | None = Field(
        None, description="In place of its own. The facts about its tools and budget follow it."
    )
    max_steps: Annotated[int, Field(ge=1, description="Replies of the model.")] = 80
    reminders: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = Field(
        (0.25, 0.6, 0.85), description="Shares of the scarcest budget at which to remind it."
    )
    provider_retries: _Retries = Field(3, description="In a row, after the provider's errors.")
    idle_retries: _Retries = Field(5, description="In a row, after a stream has gone silent.")
    reply_retries: _Retries = Field(3, description="In a row, after empty, cut or refused replies.")
    idle_timeout_sec: _Seconds = Field(300.0, description="Of silence, before a call is given up.")
    retry_wait_sec: Annotated[float, Field(ge=0, le=3600)] = Field(
        5.0, description="Before the first retry. It doubles each time."
    )
    finish_gate: bool = Field(True, description="Checks a claim of success before it ends.")
    verification_timeout_sec: _Seconds = Field(600.0, description="For the gate's rerun.")
    command_timeout_sec: _Seconds = Field(180.0, description="Unless the model asks for more.")
    max_output_chars: Annotated[int, Field(ge=100, le=500_000)] = Field(
        16_000, description="Of a tool's output. Its middle is cut."
    )
    cut_conversation: bool = Field(True, description="Drops old steps to fit the model's context.")
    time_limit_sec: _Seconds | None = Field(
        None, description="For reminders under plain Harbor, which tells no agent its time."
    )
    model_info: dict[_Fact, Annotated[float, Field(ge=0)]] = Field(
        default={}, description="max_input_tokens and prices, where LiteLLM does not know them."
    )
    reasoning_effort: _Effort | None = Field(None, description="By default, the model's own.")
    llm_kwargs: dict[str, Any] = Field(
        default={}, description="For litellm.acompletion, such as temperature or max_tokens."
    )

    @field_validator("reminders")
    @classmethod
    def _in_order(cls, shares: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(shares)))

    def settings(self) -> dict[str, Any]:
        """With the defaults, so that an episode's identity holds what it ran with."""
        unset_of_harbor = {name for name in AgentOptions.model_fields if not getattr(self, name)}
        return self.model_dump(mode="json", exclude=unset_of_harbor, exclude_none=True)

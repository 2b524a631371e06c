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
        None, description="Replaces its own. A few lines on its tools and budget follow."
    )
    max_steps: Annotated[
        int, Field(ge=1, description="The most model replies, not counting retries.")
    ] = 80
    reminders: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = Field(
        (0.25, 0.6, 0.85),
        description="Fractions of the tightest budget at which it gets a reminder. [] is off.",
    )
    provider_retries: _Retries = Field(
        3, description="Retries in a row after a rate limit, server error or lost connection."
    )
    idle_retries: _Retries = Field(5, description="Retries in a row after a stream goes silent.")
    reply_retries: _Retries = Field(
        3, description="Retries in a row after an empty, truncated or refused reply."
    )
    idle_timeout_sec: _Seconds = Field(300.0, description="How long a stream may be silent.")
    retry_wait_sec: Annotated[float, Field(ge=0, le=3600)] = Field(
        5.0,
        description="The first wait, which doubles. A longer Retry-After is obeyed, up to 300 s.",
    )
    finish_gate: bool = Field(True, description="Whether to check a claim of success.")
    verification_timeout_sec: _Seconds = Field(600.0, description="The time limit for that check.")
    command_timeout_sec: _Seconds = Field(
        180.0, description="A command's time limit, unless the model asks for another."
    )
    max_output_chars: Annotated[int, Field(ge=100, le=500_000)] = Field(
        16_000, description="The middle of a tool's longer output is cut."
    )
    cut_conversation: bool = Field(
        True, description="At 80% of the context, shortens old steps until half is free."
    )
    time_limit_sec: _Seconds | None = Field(
        None, description="The time budget for reminders, under plain Harbor."
    )
    model_info: dict[_Fact, Annotated[float, Field(ge=0)]] = Field(
        default={}, description="max_input_tokens and prices, if LiteLLM lacks them."
    )
    reasoning_effort: _Effort | None = Field(
        None, description="none, minimal, low, medium, high, xhigh, max or default."
    )
    llm_kwargs: dict[str, Any] = Field(
        default={}, description="Passed to LiteLLM, such as temperature or max_tokens."
    )

    @field_validator("reminders")
    @classmethod
    def _in_order(cls, shares: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(shares)))

    def settings(self) -> dict[str, Any]:
        """Includes the defaults, so that an episode's identity has the values that it ran with."""
        unset_of_harbor = {name for name in AgentOptions.model_fields if not getattr(self, name)}
        return self.model_dump(mode="json", exclude=unset_of_harbor, exclude_none=True)

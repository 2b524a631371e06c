"""OpenEvolve's own client for a model, which makes no call once a budget is over."""

import asyncio
from pathlib import Path
from typing import Any

from openevolve.config import LLMModelConfig
from openevolve.llm.openai import OpenAILLM

from examples.adapters import episode

_FAILURES_IN_AN_OUTAGE = 3  # in a row, each after OpenEvolve's own retries


class BudgetedModel(OpenAILLM):
    """It lives in a worker process. To end the run it writes `stop_file`, with any failure."""

    def __init__(self, stop_file: Path, config: LLMModelConfig) -> None:
        super().__init__(config)
        self._stop_file = stop_file
        self._failures = 0

    async def generate_with_context(self, *arguments: Any, **named: Any) -> str:
        if episode.budget_is_over():
            await self._stop("")
        try:
            reply = await super().generate_with_context(*arguments, **named)
        except Exception as error:
            self._failures += 1
            if self._failures == _FAILURES_IN_AN_OUTAGE:
                await self._stop(f"{type(error).__name__}: {error}")
            raise
        self._failures = 0
        return reply

    async def _stop(self, failure: str) -> None:
        with self._stop_file.open("a") as file:
            file.write(f"{failure}\n")
        await asyncio.Future()  # until the pool is taken down

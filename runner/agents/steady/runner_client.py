"""steady's client for its runner. It uses only the variables and routes that any agent has."""

import asyncio
import io
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

import aiohttp
import msgspec

from scoreledger.runner.agents.environment_variables import FEEDBACK, STEP

_STOP_SEC = 60.0


@dataclass(frozen=True)
class RunInfo:
    """What the runner's variables say of this run."""

    step: str | None  # of a task that has several
    can_submit: bool
    memory: str | None  # a stream's folder
    seconds: float | None  # left when this run began
    tokens: float | None  # left when this process began
    dollars: float | None  # likewise
    began: float = field(default_factory=time.monotonic)

    @classmethod
    def of(cls, env: Mapping[str, str], default_seconds: float | None) -> "RunInfo":
        def left(name: str) -> float | None:
            given = env.get(f"SCORELEDGER_{name}")
            return float(given) if given else None

        return cls(
            step=env.get(STEP),
            can_submit=bool(env.get(FEEDBACK)),
            memory=env.get("SCORELEDGER_STATE_DIR"),
            seconds=left("BUDGET_SEC") or default_seconds,
            tokens=left("MAX_TOKENS"),
            dollars=left("MAX_COST_USD"),
        )


class LedgerError(RuntimeError):
    """The runner has gone, and has not stopped this agent."""


class RunnerClient:
    def __init__(self, url: str) -> None:
        self._url = url

    async def events(self) -> list[Any]:
        return list(await self._request_or_raise("GET", "events"))

    async def add_events(self, lines: bytes) -> None:
        await self._request_or_raise("POST", "events", lines)

    async def add_usage(self, usage: dict[str, Any], key: str) -> bool:
        """Returns whether a budget is used up. The same key counts once, also across a resume."""
        answer = await self._request_or_raise("POST", "usage", msgspec.json.encode(usage), key)
        return answer["exhausted"] is not None

    async def snapshot(self) -> str:
        """Returns the digest of the files."""
        return str((await self._request_or_raise("POST", "snapshot"))["digest"])

    async def status(self) -> dict[str, Any]:
        return dict(await self._request_or_raise("GET", "status"))

    async def submit(self, content: bytes, key: str) -> dict[str, Any]:
        """Returns the verdict, or why there is none."""
        while "retry_after_sec" in (answer := await self._request("POST", "submit", content, key)):
            await asyncio.sleep(answer["retry_after_sec"])
        return dict(answer)

    async def until_stopped(self, why: str) -> NoReturn:
        """Waits to be cancelled. If the agent ended by itself, it would get the blame."""
        await asyncio.sleep(_STOP_SEC)
        raise LedgerError(why)

    async def _request_or_raise(
        self, method: str, route: str, body: bytes = b"", key: str = ""
    ) -> Any:
        answer = await self._request(method, route, body, key)
        if isinstance(answer, dict) and "error" in answer:
            raise LedgerError(f"/{route}: {answer['error']}")
        return answer

    async def _request(self, method: str, route: str, body: bytes, key: str) -> Any:
        url, headers = f"{self._url}/{route}", {"Idempotency-Key": key} if key else {}
        no_timeout = aiohttp.ClientTimeout()  # a request outlasts a judge's restart
        request = aiohttp.request(
            method, url, data=io.BytesIO(body), headers=headers, timeout=no_timeout
        )
        with suppress(aiohttp.ClientError):
            async with request as response:
                if response.status != 503:
                    return msgspec.json.decode(await response.read())
        return await self.until_stopped(f"the runner does not answer /{route}")

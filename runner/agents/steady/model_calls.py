"""Calls the model through LiteLLM, which takes seconds to import, and retries what fails."""

import asyncio
import copy
import json
import random
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import litellm
from harbor.agents.agent_auth_resolution import ResolvedModelConnection
from harbor.agents.installed import base as harbor
from harbor.llms.litellm_config import litellm_credential_kwargs

from scoreledger.foreign_json import as_amount, parse, valid_text
from scoreledger.runner.agents.steady import prompts
from scoreledger.runner.agents.steady.conversation import Message, plan_cut, size_of
from scoreledger.runner.agents.steady.journal import Journal
from scoreledger.runner.agents.steady.options import SteadyOptions
from scoreledger.runner.gateway import prices
from scoreledger.runner.gateway.apis.interface import Tokens

# Providers check what they signed of a model's reasoning, so it goes back to them.
_KEPT_OF_REPLY = (
    "reasoning_content",
    "thinking_blocks",
    "reasoning_items",
    "provider_specific_fields",
)
_CACHED_MESSAGES = [{"location": "message", "index": index} for index in (0, -1)]
_WHOLE_CALL_SEC = 24 * 3600  # the limit on silence is ours
_MAX_ERROR_CHARS = 2000
_CLASS_NAMES = re.compile(r"^((litellm\.)?\w+(Error|Exception)(: | - ))+")
_TRANSIENT_STATUSES = (408, 409, 429)
_REFUSALS: dict[int, tuple[type[Exception], str]] = {
    401: (harbor.AgentAuthenticationError, " (check the key)"),
    403: (harbor.AgentAuthenticationError, " (check the key)"),
    404: (
        harbor.ModelNotFoundError,
        " (check the model, and any base_url: OpenAI's ends in /v1, and Anthropic's does not)",
    ),
}
_FAULTS: dict[str, tuple[type[Exception], str]] = {
    "truncated": (harbor.OutputTokenExceededError, "its replies were cut off at max_tokens"),
    "refused": (harbor.AgentSafetyRefusalError, "a content filter refused it"),
    "empty": (harbor.UnknownApiError, "the model's replies were empty"),
}
_LONGEST_WAIT_SEC = 300.0
_FULL_SHARE = 0.8  # of the context; the rest is for the reply, and for a wrong estimate
# Far below it, since each cut makes the provider read the whole conversation at full price.
_SHARE_AFTER_CUT = 0.5

# idle and provider have retries of their own, context is met by a cut, and refused ends the run.
type FailureKind = Literal["idle", "provider", "context", "refused"]


class Reply(NamedTuple):
    message: Message
    finish_reason: str | None
    model: str
    usage: dict[str, Any]

    @property
    def fault(self) -> Literal["truncated", "refused", "empty"] | None:
        if self.finish_reason == "content_filter":
            return "refused"
        if self.finish_reason == "length":
            return "truncated"
        has_content = self.message.get("tool_calls") or (self.message["content"] or "").strip()
        return None if has_content else "empty"


class CallError(Exception):
    """One call has failed. `exception` is of the class by which Harbor knows that failure."""

    def __init__(
        self, kind: FailureKind, exception: Exception, retry_after_sec: float = 0.0
    ) -> None:
        super().__init__(str(exception))
        self.kind = kind
        self.exception = exception
        self.retry_after_sec = retry_after_sec


class GaveUpError(Exception):
    """The retries are used up. `exception` is what the agent is to raise for Harbor."""

    def __init__(self, exception: Exception) -> None:
        self.exception = exception


@dataclass
class StreamTiming:
    """All that is logged of a stream's chunks."""

    count: int = 0
    first_sec: float | None = None
    longest_gap_sec: float = 0.0
    _last: float = field(default_factory=time.monotonic)

    def add_chunk(self) -> None:
        gap, self._last = time.monotonic() - self._last, time.monotonic()
        if self.count:
            self.longest_gap_sec = max(self.longest_gap_sec, round(gap, 3))
        else:
            self.first_sec = round(gap, 3)
        self.count += 1

    def summary(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("count", "first_sec", "longest_gap_sec")}


class ModelCaller:
    """Gets the model's next reply onto the log, retrying and cutting the conversation to fit."""

    def __init__(
        self, model: "Model", tools: list[Message], options: SteadyOptions, journal: Journal
    ) -> None:
        self._model = model
        self._tools = tools
        self._options = options
        self._journal = journal
        self._runner = journal.runner
        self._conversation = journal.conversation
        self._retries = {
            "provider": options.provider_retries,
            "idle": options.idle_retries,
            "reply": options.reply_retries,
        }

    async def call_once(self) -> None:
        """Makes one call. Whatever the result, the conversation then says what to do next."""
        self._fit_context()
        journal, messages, timing = self._journal, self._conversation.messages(), StreamTiming()
        journal.record("llm.start", messages=len(messages), chars=self._size())
        await journal.flush()
        try:
            reply = await self._model.ask(messages, self._tools, timing)
        except CallError as failure:
            journal.record(
                "llm.error", kind=failure.kind, error=str(failure), chunks=timing.summary()
            )
            await self._recover(failure)
        except asyncio.CancelledError:
            journal.record("llm.error", kind="stopped", error=None, chunks=timing.summary())
            raise
        else:
            await self._record_reply(reply, timing)

    async def charge_last_reply(self) -> None:
        """Also runs after a resume, in case the crash came between a reply and its charge."""
        last = next((e for e in reversed(self._journal.events) if e.event_type == "llm.end"), None)
        if self._runner and last and last.data["usage"]:
            key = f"steady-{last.event_id}"
            if await self._runner.add_usage(last.data["usage"], key):
                await self._runner.until_stopped("its budget is used up")

    async def _record_reply(self, reply: Reply, timing: StreamTiming) -> None:
        note = prompts.TRUNCATED if reply.fault == "truncated" else None
        if not (reply.fault or reply.message.get("tool_calls")):
            note = prompts.NO_TOOL
        self._journal.record(
            "llm.end", **reply._asdict(), fault=reply.fault, note=note, chunks=timing.summary()
        )
        await self._journal.flush()
        await self.charge_last_reply()
        if reply.fault:
            exception, said = _FAULTS[reply.fault]
            await self._back_off("reply", exception(said))

    async def _recover(self, failure: CallError) -> None:
        if failure.kind != "context":
            await self._back_off(failure.kind, failure.exception, failure.retry_after_sec)
        elif not self._cut_to(self._size() * _SHARE_AFTER_CUT):
            raise GaveUpError(failure.exception)

    async def _back_off(self, kind: str, exception: Exception, at_least_sec: float = 0.0) -> None:
        failures = self._conversation.progress.failures[kind]
        if failures > self._retries.get(kind, 0):
            raise GaveUpError(exception)
        await self._journal.flush()
        # With some scatter, so that a sweep's episodes do not all come back at once.
        wait = self._options.retry_wait_sec * 2 ** (failures - 1) * random.uniform(1, 1.25)
        await asyncio.sleep(min(max(wait, at_least_sec), _LONGEST_WAIT_SEC))

    def _fit_context(self) -> None:
        if self._model.context_tokens and not self._conversation.progress.is_asking:
            room = self._model.context_tokens * self._conversation.chars_per_token
            if self._size() > room * _FULL_SHARE:
                self._cut_to(room * _SHARE_AFTER_CUT)

    def _cut_to(self, chars: float) -> bool:
        most = int(chars) - size_of(self._tools)
        if self._options.cut_conversation and (cut := plan_cut(self._conversation, most)):
            self._journal.record("context.cut", **cut)
            return True
        return False

    def _size(self) -> int:
        return size_of([self._conversation.messages(), self._tools])


class Model:
    """Makes one streamed call at a time, and never retries."""

    def __init__(
        self, name: str, connection: ResolvedModelConnection, options: SteadyOptions
    ) -> None:
        self.name = name
        self._idle_sec = options.idle_timeout_sec
        self._model_info = {str(name): value for name, value in options.model_info.items()}
        own: dict[str, Any] = litellm_credential_kwargs(connection, model_kwargs=options.llm_kwargs)
        if base_url := connection.execution_base_url:
            own = {"api_base": base_url, "api_key": "none"} | own  # LiteLLM insists on a key
        if options.reasoning_effort:
            own["reasoning_effort"] = options.reasoning_effort
        # Claude caches only what is marked, by whatever route it is reached.
        is_claude, route = "claude" in name.lower(), name.partition("/")[0]
        if is_claude and route == "vercel_ai_gateway":  # for which LiteLLM drops the marks
            own["extra_body"] = {"providerOptions": {"gateway": {"caching": "auto"}}}
        elif is_claude:
            own["cache_control_injection_points"] = _CACHED_MESSAGES
        self._needs_blocks = is_claude and route in ("openai", "litellm_proxy")
        self._arguments = own | options.llm_kwargs
        self.context_tokens = int(options.model_info.get("max_input_tokens", 0)) or None
        if not self.context_tokens:
            with suppress(Exception):  # LiteLLM's way to say that it does not know the model
                self.context_tokens = litellm.get_model_info(name)["max_input_tokens"]

    async def ask(
        self, messages: list[Message], tools: list[Message], timing: StreamTiming
    ) -> Reply:
        """Raises CallError."""
        try:
            whole = await self._stream(copy.deepcopy(messages), copy.deepcopy(tools), timing)
        except TimeoutError:
            said = f"LLM stream produced no chunk for {self._idle_sec:g} seconds"
            raise CallError("idle", harbor.ApiResponseStalledError(said)) from None
        except Exception as error:
            raise _failure(error) from error
        if whole is None or not whole.choices:
            return Reply({"role": "assistant", "content": ""}, None, self.name, {})
        choice = whole.choices[0]
        # LiteLLM puts the name that was asked for in place of the one that answered.
        served = getattr(whole, "_hidden_params", {}).get("provider_response_model") or whole.model
        return Reply(_message(choice.message), choice.finish_reason, served, self._usage(whole))

    async def _stream(
        self, messages: list[Message], tools: list[Message], timing: StreamTiming
    ) -> Any:
        sent = list(map(_in_blocks, messages)) if self._needs_blocks else messages
        call = {"model": self.name, "messages": sent, "tools": tools, "stream": True}
        call |= {"stream_options": {"include_usage": True}, "timeout": _WHOLE_CALL_SEC}
        call |= {"num_retries": 0, "max_retries": 0}
        received, stream = [], None
        try:
            async with asyncio.timeout(self._idle_sec) as silence:
                stream = await litellm.acompletion(**copy.deepcopy(self._arguments) | call)
                async for chunk in stream:
                    received.append(chunk)
                    timing.add_chunk()
                    silence.reschedule(asyncio.get_running_loop().time() + self._idle_sec)
        finally:
            if stream is not None:
                with suppress(Exception):
                    await stream.aclose()  # or else the provider continues, and charges for it
        return litellm.stream_chunk_builder(received, messages=messages)

    def _usage(self, whole: Any) -> dict[str, Any]:
        usage = whole.usage
        cached = getattr(usage.prompt_tokens_details, "cached_tokens", None)
        counts = {
            "n_input_tokens": usage.prompt_tokens,
            "n_output_tokens": usage.completion_tokens,
            "n_cache_tokens": cached,
            "cost_usd": self._cost(whole, cached or 0),
        }
        return {name: count for name, count in counts.items() if count is not None}

    def _cost(self, whole: Any, cached: int) -> float | None:
        if prices.has_price(self._model_info):
            usage = whole.usage
            written = getattr(usage.prompt_tokens_details, "cache_creation_tokens", None) or 0
            tokens = Tokens(
                input=usage.prompt_tokens,
                output=usage.completion_tokens,
                cache_read=cached,
                cache_write=written,
            )
            return prices.given_cost(self._model_info, tokens)
        with suppress(Exception):  # an unknown price is no zero
            return float(litellm.completion_cost(whole, model=self.name)) or None
        return None


def _in_blocks(message: Message) -> Message:
    """A proxy such as OpenRouter honours a cache mark only on a content block. LiteLLM marks the
    last block, if there are any."""
    if message["role"] == "assistant" or not message["content"]:
        return message
    return message | {"content": [{"type": "text", "text": message["content"]}]}


def _message(given: Any) -> Message:
    dumped = given.model_dump(exclude_none=True)
    message: Message = {"role": "assistant", "content": dumped.get("content")}
    message |= {name: dumped[name] for name in _KEPT_OF_REPLY if dumped.get(name)}
    if calls := dumped.get("tool_calls"):
        message["tool_calls"] = [_call(call, number) for number, call in enumerate(calls)]
    return message


def _call(call: Message, number: int) -> Message:
    """A provider refuses a whole conversation in which one call's arguments are no JSON object."""
    function = call.get("function") or {}
    arguments = valid_text(function.get("arguments") or "{}")
    try:
        given = parse(arguments)
    except ValueError:
        given = None
    if not isinstance(given, dict):
        given = {"not_json": arguments}
    arguments = json.dumps(given, ensure_ascii=False)
    return call | {
        "id": call.get("id") or f"call_{number}",
        "function": {"name": function.get("name") or "unnamed", "arguments": arguments},
    }


def _failure(error: Exception) -> CallError:
    error = getattr(error, "original_exception", None) or error
    status = getattr(error, "status_code", None)
    words = _CLASS_NAMES.sub("", " ".join(str(error).split()))
    said = f"{type(error).__name__}: {words[:_MAX_ERROR_CHARS]}"
    if isinstance(error, litellm.ContextWindowExceededError):
        return CallError("context", harbor.ContextWindowExceededError(said))
    if isinstance(error, litellm.ContentPolicyViolationError):
        return CallError("refused", harbor.AgentSafetyRefusalError(said))
    if isinstance(status, int) and status < 500 and status not in _TRANSIENT_STATUSES:
        exception, fix = _REFUSALS.get(status, (harbor.UnknownApiError, ""))
        return CallError("refused", exception(said + fix))
    headers = getattr(error, "litellm_response_headers", None) or {}
    kind = harbor.ApiRateLimitError if status == 429 else harbor.UnknownApiError
    return CallError("provider", kind(said), as_amount(headers.get("retry-after")) or 0.0)

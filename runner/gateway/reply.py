"""Passes a provider's reply on to the agent as it comes, all but its end, and reads its usage."""

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus

import aiohttp
import msgspec
from aiohttp import web

from scoreledger.foreign_json import as_count, parse, part
from scoreledger.ledger.call_bodies import MAX_BODY_BYTES
from scoreledger.ledger.events import CallFault
from scoreledger.runner.agent_server import json_response
from scoreledger.runner.gateway.apis import chat_completions
from scoreledger.runner.gateway.apis.interface import Document, Reading
from scoreledger.runner.gateway.request import HOP_HEADERS, Call

_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
_DATA = re.compile(rb"(?m)^data: ?(.*)")
# A stream has thousands of events, and few of them say more than some text.
_TELLING = re.compile(rb'"usage(Metadata)?":\s*\{|"error"|"(response|message)":\s*\{')
_LINGER_SEC = 1.0  # for a server to close its stream after the last event
_MAX_ERROR_CHARS = 1000
_BAD_REQUESTS = ("invalid_request_error", "invalid_prompt", "context_length_exceeded")


class Reply:
    """Call `receive`, log what it has seen, and only then give the agent the rest with `finish`."""

    def __init__(
        self, call: Call, agent: web.BaseRequest, key: str | None, *, hides_usage: bool
    ) -> None:
        """`hides_usage` removes the usage event, if only the gateway asked for it."""
        self.status: int | None = None
        self.headers: dict[str, str] = {}  # by lower-case name
        self.body = bytearray()
        self.first_byte_sec: float | None = None
        self.latency_sec = 0.0
        self.was_read = False  # the agent has had all of the model's answer, if not its end
        self._call = call
        self._agent = agent
        self._key = key
        self._hides_usage = hides_usage
        self._began = time.monotonic()
        self._stream: web.StreamResponse | None = None  # once the agent has the headers
        self._passed = 0  # how much of the body
        self._has_ended = False  # its stream's last event has come
        self._broke: tuple[CallFault, str] | None = None

    async def receive(self, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers = {name.lower(): value for name, value in response.headers.items()}
        if self.status == 200 and (self._is_sse or "streamGenerateContent" in self._call.route):
            self._stream = web.StreamResponse(headers=self._headers_for_agent())
            with suppress(ConnectionError):
                await self._stream.prepare(self._agent)
        while chunk := await self._next_chunk(response):
            if self.first_byte_sec is None:
                self.first_byte_sec = self._elapsed()
            if len(self.body) + len(chunk) > MAX_BODY_BYTES:
                self.break_off("connection", f"the reply is over {MAX_BODY_BYTES:,} bytes")
                return
            self.body += chunk
            if self._stream is not None and not self._has_ended:
                await self._pass_on(self._stream)
        self.latency_sec = self._elapsed()

    def break_off(self, fault: CallFault, why: str) -> None:
        self.latency_sec = self._elapsed()
        if not self._has_ended:
            self._broke = fault, why

    def read(self) -> tuple[Reading, CallFault | None, str | None]:
        """Returns what the reply says, and what went wrong, if anything."""
        reading, api = self._call.api.read(list(self._documents())), self._call.api
        if self.status and not 200 <= self.status < 300:
            said = _error_text(reading.error) if reading.error else self._start_of_body()
            return Reading(), "error", f"HTTP {self.status}: {said or _phrase(self.status)}"
        is_whole = not self._broke and (
            self._stream is None
            or self._has_ended
            or bool(api.whole_stream and api.whole_stream.search(self.body))
        )
        if not is_whole:  # the counts so far are not the call's
            reading = Reading(id=reading.id, model=reading.model, error=reading.error)
        if reading.error:
            return reading, "error", _error_in_reply(reading.error)
        if not is_whole:
            return reading, *(self._broke or ("connection", "the reply broke off before its end"))
        if reading.tokens or self._call.is_free:
            return reading, None, None
        return reading, "unmetered", "the reply does not say how many tokens it used"

    async def finish(self) -> web.StreamResponse:
        if self._stream is not None:
            await self._write(self._stream, len(self.body))
            if self._broke and self._agent.transport:
                self._agent.transport.close()  # so that it ends for the agent as it did for us
            return self._stream
        if self._broke or self.status is None:
            why = self._broke[1] if self._broke else "no reply"
            error = {"type": "api_error", "code": 502, "message": f"scoreledger's gateway: {why}"}
            return json_response({"type": "error", "error": error}, 502)
        body = self._without_key(bytes(self.body))
        return web.Response(status=self.status, headers=self._headers_for_agent(), body=body)

    @property
    def _is_sse(self) -> bool:
        return "text/event-stream" in self.headers.get("content-type", "")

    async def _next_chunk(self, response: aiohttp.ClientResponse) -> bytes:
        if not self._has_ended or self._call.api.ends_by_closing:
            return await response.content.readany()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SEC):
                return await response.content.readany()
        return b""

    async def _pass_on(self, stream: web.StreamResponse) -> None:
        """Forwards whole events, up to the last one. Gemini can also stream one JSON list."""
        end = self._end_of_events(len(self.body)) if self._is_sse else len(self.body)
        # A network's chunk may end inside the mark of the last event.
        start = self._passed if self._is_sse else max(self._passed - 32, 0)
        if last := self._call.api.last_event.search(self.body, start, end):
            self._has_ended = True
            end = self._end_of_events(last.start()) if self._is_sse else self._passed
        whole = self._call.api.whole_stream
        if self._agent.transport and not self._agent.transport.is_closing():
            self.was_read |= self._has_ended or bool(whole and whole.search(self.body, start, end))
        await self._write(stream, end)

    def _end_of_events(self, before: int) -> int:
        ends = (
            found + len(mark)
            for mark in (b"\n\n", b"\n\r\n")
            if (found := self.body.rfind(mark, self._passed, before)) >= 0
        )
        return max(ends, default=self._passed)

    async def _write(self, stream: web.StreamResponse, end: int) -> None:
        data, self._passed = bytes(self.body[self._passed : end]), end
        if data := without_usage_event(data) if self._hides_usage else data:
            with suppress(ConnectionError):  # it has hung up, and the rest is read for its usage
                await stream.write(self._without_key(data))

    def _headers_for_agent(self) -> dict[str, str]:
        kept = {name: value for name, value in self.headers.items() if name not in HOP_HEADERS}
        return {name: value for name, value in kept.items() if (self._key or "\0") not in value}

    def _without_key(self, data: bytes) -> bytes:
        """Masks the API key, which some servers quote in their errors."""
        return data.replace(self._key.encode(), b"*" * len(self._key)) if self._key else data

    def _documents(self) -> Iterator[Document]:
        texts = [bytes(self.body)]
        if self._is_sse and not self.body.lstrip().startswith((b"{", b"[")):
            events = texts[0].replace(b"\r\n", b"\n").split(b"\n\n")
            told = [*events[:1], *filter(_TELLING.search, events[1:])]
            texts = [b"\n".join(_DATA.findall(event)) for event in told]
        for text in texts:
            with suppress(ValueError):
                value = parse(text.decode(errors="replace"))
                yield from map(part, value if isinstance(value, list) else [value])

    def _start_of_body(self) -> str:
        return " ".join(self.body[:_MAX_ERROR_CHARS].decode(errors="replace").split())

    def _elapsed(self) -> float:
        return round(time.monotonic() - self._began, 4)


def without_usage_event(events: bytes) -> bytes:
    """Removes the usage event, for an agent that did not ask for it."""
    if not chat_completions.is_only_usage(events):
        return events
    kept = (one for one in _EVENT_END.split(events) if not chat_completions.is_only_usage(one))
    return b"".join(kept)


def _error_text(error: object) -> str:
    fields = part(error)
    said = [fields.get(key) for key in ("type", "status", "code", "message")] if fields else [error]
    words = dict.fromkeys(one for one in said if isinstance(one, str) and one != "error")
    text = ": ".join(words) or msgspec.json.encode(error).decode()
    return " ".join(text.split())[:_MAX_ERROR_CHARS]


def _error_in_reply(error: object) -> str:
    """Finds an error that came with the status 200. It may name its real status."""
    fields = part(error)
    status = as_count(fields.get("status_code") or fields.get("code"))
    if fields.get("type") in _BAD_REQUESTS or fields.get("code") in _BAD_REQUESTS:
        status = 400
    kind = f"HTTP {status}" if status and 400 <= status < 600 else "an error"
    return f"{kind} inside the reply: {_error_text(error)}"


def _phrase(status: int) -> str:
    return HTTPStatus(status).phrase if status in HTTPStatus else "no text"

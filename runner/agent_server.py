"""The HTTP server that agents talk to. A token in the path leads to one episode's routes."""

import asyncio
import logging
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import msgspec

if TYPE_CHECKING:
    from aiohttp import web

_BACKLOG = 1024
# An agent's malformed request or dropped connection is no news for the user's terminal.
_QUIET = logging.Logger("scoreledger.gateway", logging.CRITICAL)


class Answer(NamedTuple):
    status: int
    content: object  # bytes are sent as they are, anything else as JSON
    headers: Mapping[str, str] = {}


class HttpError(Exception):
    def __init__(self, status: int, text: str, **details: object) -> None:
        self.answer = Answer(status, {"error": text, **details})


class AgentRequest:
    def __init__(self, request: "web.BaseRequest", route: str) -> None:
        self.method = request.method
        self.route = route
        self.idempotency_key = request.headers.get("Idempotency-Key")
        self._request = request

    async def body(self, max_bytes: int) -> bytes:
        """Refuses a larger one as soon as that shows: by its header, or else at the limit."""
        request, chunks, size = self._request, [], 0
        too_large = HttpError(413, f"the body is over the limit of {max_bytes:,} bytes")
        if (request.content_length or 0) > max_bytes:
            raise too_large
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while chunk := await request.content.readany():
            if (size := size + len(chunk)) > max_bytes:
                raise too_large
            chunks.append(chunk)
        return b"".join(chunks)


type Routes = Callable[[AgentRequest], Awaitable[Answer]]


class AgentServer:
    def __init__(self) -> None:
        self._routes: dict[str, Routes] = {}

    async def __aenter__(self) -> "AgentServer":
        from aiohttp import web  # slow to load, and so loaded while the judge starts

        self._response = web.Response
        self._handlers = web.Server(
            self._handle, access_log=None, logger=_QUIET, auto_decompress=False
        )
        listener = socket.create_server(("127.0.0.1", 0))
        self._port = listener.getsockname()[1]
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(self._handlers, sock=listener, backlog=_BACKLOG)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        self._handlers.pre_shutdown()
        await self._handlers.shutdown(0.05)

    @contextmanager
    def serving(self, routes: Routes) -> Iterator[str]:
        """Gives the URL of the routes."""
        token = secrets.token_hex(16)
        self._routes[token] = routes
        try:
            yield f"http://127.0.0.1:{self._port}/{token}"
        finally:
            del self._routes[token]

    async def _handle(self, request: "web.BaseRequest") -> "web.Response":
        token, _, route = request.path.strip("/").partition("/")
        try:
            if token in self._routes:
                answer = await self._routes[token](AgentRequest(request, route.strip("/")))
            elif request.path == "/health":
                answer = Answer(200, {"ok": True})
            else:
                raise HttpError(403, "wrong or expired token: use $JUDGE_URL as it is given")
        except HttpError as error:
            answer = error.answer
        status, content, headers = answer
        if isinstance(content, bytes):
            body, kind = content, "application/octet-stream"
        else:
            body, kind = msgspec.json.encode(content) + b"\n", "application/json"
        return self._response(status=status, body=body, content_type=kind, headers=headers)

"""The HTTP server behind $JUDGE_URL and the gateway. A token in the path leads to an epoch's."""

import asyncio
import logging
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import unquote

import msgspec
from aiohttp import web

_BACKLOG = 1024
# An agent's malformed request or dropped connection is no news for the user's terminal.
_QUIET = logging.Logger("scoreledger.agent_server", logging.CRITICAL)

type Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
type Routes = Mapping[tuple[str, str], Handler]  # by method, and by path below the token
type Service = Callable[[web.BaseRequest, str], Awaitable[web.StreamResponse]]  # with that path


class HttpError(Exception):
    def __init__(
        self, status: int, error: object, headers: Mapping[str, str] = {}, **details: object
    ) -> None:
        self.status = status
        self.headers = headers
        self.body = {"error": error, **details}


class AgentServer:
    def __init__(self) -> None:
        self._services: dict[str, Service] = {}  # by token

    async def __aenter__(self) -> "AgentServer":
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
    def serving(self, service: Service, token: str | None = None) -> Iterator[str]:
        """Gives its URL, whose token expires when the block ends."""
        self._services[token := token or secrets.token_hex(16)] = service
        try:
            yield f"http://127.0.0.1:{self._port}/{token}"
        finally:
            del self._services[token]

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        token, _, path = request.rel_url.raw_path.strip("/").partition("/")
        try:
            if token in self._services:
                return await self._services[token](request, f"/{path}")
            if request.path == "/health":
                return json_response({"ok": True})
            raise HttpError(403, "wrong or expired token: use $JUDGE_URL or the base URL as given")
        except HttpError as error:
            response = json_response(error.body, error.status)
            response.headers.update(error.headers)
            return response


def by_routes(routes: Routes) -> Service:
    def route(request: web.BaseRequest, path: str) -> Awaitable[web.StreamResponse]:
        path = f"/{unquote(path).strip('/')}"
        if handler := routes.get((request.method, path)) or routes.get(("*", path)):
            return handler(request)
        if methods := [method for method, known in routes if known == path]:
            raise HttpError(405, f"use {' or '.join(methods)} for {path}")
        listed = ", ".join(f"{method} {known}" for method, known in routes if method != "*")
        raise HttpError(404, f"unknown path: use {listed}")

    return route


def json_response(content: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(content) + b"\n"
    return web.Response(status=status, body=body, content_type="application/json")


async def read_body(request: web.BaseRequest, max_bytes: int) -> bytes:
    """Refuses a larger one as soon as that shows: by its header, or else at the limit."""
    chunks, size = [], 0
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

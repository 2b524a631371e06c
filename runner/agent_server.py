"""The HTTP server behind $JUDGE_URL. A token in the path leads to one epoch's routes."""

import asyncio
import logging
import secrets
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import cast

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

_BACKLOG = 1024
# An agent's malformed request or dropped connection is no news for the user's terminal.
_QUIET = logging.Logger("scoreledger.agent_server", logging.CRITICAL)

type Route = tuple[str, str, Handler]  # a method, and a path below the token


class HttpError(Exception):
    def __init__(self, status: int, text: str, **details: object) -> None:
        self.status = status
        self.body = {"error": text, **details}


class AgentServer:
    def __init__(self) -> None:
        self._routers: dict[str, web.UrlDispatcher] = {}  # by token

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
    def serving(self, routes: Iterable[Route]) -> Iterator[str]:
        """Gives their URL, whose token expires when the block ends."""
        token, router = secrets.token_hex(16), web.UrlDispatcher()
        for route in routes:
            router.add_route(*route)
        self._routers[token] = router
        try:
            yield f"http://127.0.0.1:{self._port}/{token}"
        finally:
            del self._routers[token]

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        token, _, path = request.path.strip("/").partition("/")
        try:
            if token in self._routers:
                url = request.rel_url.with_path(f"/{path.strip('/')}")
                return await _route(self._routers[token], request.clone(rel_url=url))
            if request.path == "/health":
                return json_response({"ok": True})
            raise HttpError(403, "wrong or expired token: use $JUDGE_URL as it is given")
        except HttpError as error:
            return json_response(error.body, error.status)


async def _route(router: web.UrlDispatcher, request: web.BaseRequest) -> web.StreamResponse:
    match = await router.resolve(request := cast(web.Request, request))
    if isinstance(refusal := match.http_exception, web.HTTPMethodNotAllowed):
        methods = " or ".join(sorted(refusal.allowed_methods, reverse=True))
        raise HttpError(405, f"use {methods} for {request.path}")
    if refusal is not None:
        routes = (route for route in router.routes() if route.method != "*")
        known = ", ".join(f"{route.method} {route.url_for()}" for route in routes)
        raise HttpError(404, f"unknown path: use {known}")
    return await match.handler(request)


def json_response(content: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(content) + b"\n"
    return web.Response(status=status, body=body, content_type="application/json")


async def read_body(request: web.Request, max_bytes: int) -> bytes:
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

"""Checks an agent's request, and builds the request to the provider. Only model calls pass."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from scoreledger.foreign_json import as_name, parse, part
from scoreledger.ledger.call_bodies import MAX_BODY_BYTES
from scoreledger.ledger.secret_detection import EPOCH_TOKEN_PREFIX
from scoreledger.runner.agent_server import HttpError, read_body
from scoreledger.runner.gateway.apis import APIS, chat_completions
from scoreledger.runner.gateway.apis.interface import Api
from scoreledger.runner.gateway.upstream import Upstream

# Those that describe one connection, or the encoding of a body on it.
HOP_HEADERS = {
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"),
    *("te", "trailer", "transfer-encoding", "upgrade", "host", "expect"),
    *("accept-encoding", "content-encoding", "content-length"),
}
_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_VERSION = r"(?:/v\d+(?:alpha|beta)?\d*)?"
_MAX_ROUTE_CHARS = 300


class _Fields(msgspec.Struct):
    """All that is read of a request."""

    model: Any = None
    stream: Any = None
    stream_options: Any = None


@dataclass(frozen=True)
class Call:
    api: Api
    route: str  # after the base URL's own path
    is_free: bool
    model: str | None
    body: bytes  # as the agent sent it
    lacks_usage: bool  # its stream would not say what it used
    url: URL
    headers: Mapping[str, str]


class CallReader:
    def __init__(self, upstream: Upstream, token: str) -> None:
        self._key, self._token = upstream.key, token
        self._base = URL(upstream.url)
        # Clients differ on whether a base URL ends with the version, or even with the route.
        root = re.sub(f"{_VERSION}(/messages)?$", "", self._base.raw_path.rstrip("/"), count=1)
        self._root_chars = len(root)
        self._routes = [
            (api, is_free, re.compile(f"{re.escape(root)}{_VERSION}(?:{routes})", re.ASCII))
            for api in APIS
            for is_free, routes in ((False, api.routes), (True, api.free_routes))
        ]

    async def read(self, request: web.BaseRequest, path: str) -> Call:
        """Raises HttpError. `path` is what follows the token, as it was sent."""
        headers = self._headers(request)
        path = re.sub("/+", "/", path).rstrip("/")
        api, is_free, match = self._route(request, path)
        if request.headers.get("Content-Encoding", "identity") != "identity":
            raise refusal(415, "send the request without compression")
        body = await read_body(request, MAX_BODY_BYTES)
        fields = _fields(body)
        asks = part(fields.stream_options).get("include_usage")
        query = [(name, value) for name, value in request.query.items() if name != "key"]
        url = self._base.with_path(path, encoded=True).with_query(query)
        return Call(
            api=api,
            route=path[self._root_chars :],
            is_free=is_free,
            model=as_name(match.groupdict().get("model", fields.model)),
            body=body,
            lacks_usage=api is chat_completions.API and bool(fields.stream) and not asks,
            url=url.update_query(self._base.query),
            headers=headers,
        )

    def _route(self, request: web.BaseRequest, path: str) -> tuple[Api, bool, re.Match[str]]:
        if request.headers.get("Upgrade"):  # Codex then asks again by HTTP
            raise refusal(426, "there is no WebSocket here: use POST")
        if request.method == "POST" and len(path) <= self._root_chars + _MAX_ROUTE_CHARS:
            for api, is_free, pattern in self._routes:
                if match := pattern.fullmatch(path):
                    return api, is_free, match
        raise refusal(
            404,
            f"only calls to a model are forwarded, and {request.method} "
            f"{path[:_MAX_ROUTE_CHARS]} is none",
        )

    def _headers(self, request: web.BaseRequest) -> CIMultiDict[str]:
        """The headers, with the provider's key wherever the agent put its token."""
        headers = CIMultiDict(
            (name, value)
            for name, value in request.headers.items()
            if name.lower() not in HOP_HEADERS
        )
        if "key" in request.query:
            headers.setdefault("x-goog-api-key", request.query["key"])
        given = {name: headers.popall(name)[0] for name in _KEY_HEADERS if name in headers}
        keys = {name: re.sub("(?i)^Bearer ?", "", value) for name, value in given.items()}
        # Where the runner has no key, an agent may bring one for its own server.
        own = {name for name, key in keys.items() if not key.startswith(EPOCH_TOKEN_PREFIX)}
        accepted = {name for name, key in keys.items() if key in (self._token, self._key)}
        if not accepted and (self._key or keys.keys() - own):
            raise refusal(401, "wrong or expired token: use the API key that the agent was given")
        for name in accepted if self._key else own:
            key = self._key or keys[name]
            headers[name] = f"Bearer {key}" if name == "authorization" else key
        if self._base.user:
            headers.pop("authorization", None)  # the base URL's own login takes that header
        return headers


def refusal(status: int, text: str) -> HttpError:
    """An error in the shape that the providers' SDKs display, and do not retry."""
    error = {"type": "gateway_error", "code": status, "message": f"scoreledger's gateway: {text}"}
    return HttpError(status, error, headers={"x-should-retry": "false"}, type="error")


def _fields(body: bytes) -> _Fields:
    try:
        try:
            return msgspec.json.decode(body, type=_Fields)
        except (ValueError, RecursionError):  # JavaScript writes half a surrogate pair as it is
            return msgspec.convert(parse(body.decode(errors="replace")), _Fields)
    except ValueError as error:
        raise refusal(400, f"the request must be a JSON object: {error}") from error

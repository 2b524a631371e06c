"""Serves the pages on loopback, to whoever has the token. It answers GET alone.

`view` listens on 127.0.0.1, answers only GET, and refuses any Host but a loopback name. Its token
is new at each start. A browser trades the token for a cookie, and a script adds `?token=…` to each
request.

The browser is opened through a private file, so the token is on no command line. If your browser
cannot read that file, as in a snap, open the printed address.
"""

import asyncio
import os
import secrets
import signal
import socket
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version as release_of
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from scoreledger.api.episode_payloads import EpisodeReader
from scoreledger.api.reports import Report
from scoreledger.api.score_basis import VerifiedTables, score_basis
from scoreledger.dashboard.page_context import (
    SECTIONS,
    Context,
    Page,
    Route,
    lab_argument,
    lab_name,
    view_command,
)
from scoreledger.dashboard.pages import episode, long_text, review, search, submission, transcript
from scoreledger.dashboard.render import CONTENT_POLICY, PAGES, asset, render
from scoreledger.errors import InputError, ScoreledgerError, VerificationError, system_error
from scoreledger.ledger.fold.lookup import find_episode, short
from scoreledger.projections.database import Database
from scoreledger.projections.selection import Selection

HOST = "127.0.0.1"
_OWN_NAMES = (HOST, "localhost", "[::1]")
_ASSETS = {"style.css": "text/css"} | dict.fromkeys(
    ("charts.js", "live.js", "reading.js", "plotly.js"), "text/javascript"
)
_NO_TOKEN = """This dashboard needs its token.

Open the whole address that `scoreledger view` printed, which ends in ?token=...
Each start of `scoreledger view` has a new one.
"""
_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_POLICY}; script-src 'self'; connect-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",  # a redaction must not live on in a browser
}


class _Handlers:
    def __init__(self, watcher: VerifiedTables) -> None:
        self._watcher, self._source = watcher, watcher.source
        self._pages: dict[str, Callable[[Page], Context]] = PAGES | {
            "review": review.review,
            "search": search.search,
            "episode": partial(episode.episode, tables=watcher),
            "submission": partial(submission.submission, source=self._source),
            "transcript": partial(transcript.transcript, tables=watcher),
            "text": long_text.long_text,
        }
        self._lock = threading.Lock()  # the tables have one connection

    async def page(self, request: web.Request) -> web.Response:
        version = self._watcher.version()
        if request.headers.get("X-Unless-Version") == version:
            return web.Response(status=204)
        name, query = request.match_info["name"], list(request.query.items())
        status, html = await asyncio.to_thread(self._page, name, query, version)
        return web.Response(status=status, text=html, content_type="text/html")

    async def proof(self, request: web.Request) -> web.Response:
        def plan(database: Database) -> EpisodeReader:
            id_ = find_episode(database.state, request.query.get("id", ""))
            return EpisodeReader(self._source, database, [id_])

        context: Context = {"at": datetime.now(UTC), "is_trusted": self._source.key is not None}
        try:
            reader = await self._with_tables(plan)
            payloads = await reader.read(verify=True)
            context |= {
                "payloads": payloads,
                "is_covered": reader.end <= payloads.anchor.checkpoint.size,
            }
        except (ScoreledgerError, OSError) as error:
            context |= {"problem": str(error), "is_damaged": isinstance(error, VerificationError)}
        return web.Response(text=render("proof", context), content_type="text/html")

    async def download(self, request: web.Request) -> web.Response:
        def plan(database: Database) -> tuple[EpisodeReader, Context]:
            route = Route.parse("download", request.query.items())
            found = submission.find_submission(database, route.id, route.event)
            return EpisodeReader(self._source, database, [found["episode_id"]]), found

        try:
            reader, found = await self._with_tables(plan)
            content = (await reader.read([found["ref"]])).contents[found["ref"]]
        except ScoreledgerError as error:
            return web.Response(status=_status(error), text=f"{error}\n")
        if content is None:
            return web.Response(status=410, text="that submission was redacted\n")
        name = f"{short(found['episode_id'])}-submission-{found['n']}"
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return web.Response(body=content, headers=headers)

    async def _with_tables[T](self, use: Callable[[Database], T]) -> T:
        def locked() -> T:
            with self._lock:
                if (database := self._watcher.current()[1]) is None:
                    raise InputError("there is no lab here yet")
                return use(database)

        return await asyncio.to_thread(locked)

    def _page(self, name: str, query: list[tuple[str, str]], version: str) -> tuple[int, str]:
        """An error is a page too, so the browser replaces it when the lab changes."""
        frame: Context = {"lab": lab_name(self._source), "page": None, "route": Route()}
        frame |= {"plotly": release_of("plotly"), "is_bundle": isinstance(self._source.place, Path)}
        status = 200
        with self._lock:
            try:
                frame["route"] = route = Route.parse(name, query)
                version, database = self._watcher.current()
                frame |= self._content(route, database)
            except (ScoreledgerError, OSError) as raised:
                error = system_error(raised) if isinstance(raised, OSError) else raised
                status = _status(error)
                frame |= {
                    "title": "Error",
                    "content": render("error", {"error": error, "status": status}),
                }
            return status, render("dashboard", frame | {"version": version})

    def _content(self, route: Route, database: Database | None) -> Context:
        if route.name not in self._pages:
            raise InputError(f"there is no page {route.name!r}")
        if database is None or not database.rows("FROM log.results LIMIT 1").values:
            advice = render("empty", {"lab": lab_argument(self._source)})
            return {"title": "No results yet", "content": advice}
        is_bundle = isinstance(self._source.place, Path)
        page = Page(database, route, lab=None if is_bundle else lab_argument(self._source))
        context = self._pages[route.name](page)
        title = SECTIONS.get(route.name) or f"Episode {short(route.id or '')}"
        return {
            "page": page,
            "title": title,
            "basis": score_basis(self._source, _in_view(page), self._watcher.audited),
            "command": view_command(self._source),
            "content": render(route.name, context | {"page": page}),
        }


def _in_view(page: Page) -> Report:
    """The episodes that a page is of."""
    if page.route.name in SECTIONS:
        return page.report
    named = set(filter(None, [page.route.id, page.route.beside]))
    return Report(
        page.database,
        Selection({find_episode(page.database.state, id_) for id_ in named - {transcript.REPLAY}}),
    )


def _status(error: Exception) -> int:
    return 404 if isinstance(error, InputError) else 500


async def _asset(request: web.Request) -> web.Response:
    if (name := request.match_info["name"]) not in _ASSETS:
        raise web.HTTPNotFound
    # Plotly's address names its release, so a browser may keep it.
    kept = {"Cache-Control": "max-age=31536000, immutable"} if name == "plotly.js" else {}
    return web.Response(text=asset(name), content_type=_ASSETS[name], headers=kept)


@web.middleware
async def _check_host(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Against DNS rebinding: another site can point its name at loopback, but not change Host."""
    host = request.headers.get("Host", "").lower()
    name, _, port = host.rpartition(":")
    if (name if port.isdecimal() else host) not in _OWN_NAMES:  # any port, for `ssh -L`
        raise web.HTTPForbidden(text=f"this dashboard answers only as {HOST} or localhost\n")
    return await handler(request)


class _Login:
    """The token comes in the address once, and from then on in a cookie.

    A browser sends a cookie to every port of its host, where another user may be listening. So
    the cookie is held to a random path, under which all the pages are.
    """

    def __init__(self, port: int) -> None:
        self.root, self._token = f"/{secrets.token_hex(8)}/", secrets.token_hex(24)
        self._cookie = f"scoreledger-{port}"
        self.url = f"http://{HOST}:{port}{self.root}?token={self._token}"

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not self._is_right(request.query.get("token") or request.cookies.get(self._cookie, "")):
            raise web.HTTPForbidden(text=_NO_TOKEN)
        if "token" not in request.query:
            return await handler(request)
        bare = request.rel_url.without_query_params("token")
        response: web.StreamResponse
        if "text/html" in request.headers.get("Accept", "") and bare.path.startswith(self.root):
            response = web.Response(status=303, headers={"Location": str(bare)})
        else:  # a script may keep no cookies
            response = await handler(request.clone(rel_url=bare))
        # A strict cookie would not be sent after the redirect from the file that opens the browser.
        response.set_cookie(
            self._cookie, self._token, path=self.root, httponly=True, samesite="Lax"
        )
        return response

    def _is_right(self, token: str) -> bool:
        return token.isascii() and secrets.compare_digest(token, self._token)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        problem = os.strerror(error.errno or 0)
        raise InputError(
            f"cannot use port {port} ({problem}): give another, or 0 for any"
        ) from error


async def serve(
    watcher: VerifiedTables,
    listener: socket.socket,
    announce: Callable[[str], None],
) -> None:
    """Until SIGINT or SIGTERM."""
    login, handlers = _Login(listener.getsockname()[1]), _Handlers(watcher)
    root, app = login.root, web.Application(middlewares=[_check_host, login.check])
    app.on_response_prepare.append(_add_headers)
    app.router.add_get(root + "assets/{name}", _asset)
    app.router.add_get(root + "proof", handlers.proof)
    app.router.add_get(root + "download", handlers.download)
    app.router.add_get(root + "{name:[^/]*}", handlers.page)
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        announce(login.url)
        await stop.wait()
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):  # a second one would find the loop closed
            signal.signal(number, signal.SIG_IGN)
        await runner.cleanup()

"""A runner's connections to model providers, and the rate limits that its episodes share."""

import re
import ssl
import time
import urllib.request
from collections.abc import Hashable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache

import aiohttp
from yarl import URL

from scoreledger.foreign_json import as_amount

LONGEST_WAIT_SEC = 600.0

_CONNECT_SEC = 30.0
_KEEP_ALIVE_SEC = 4.0  # vLLM and llama.cpp close a connection after 5
_BUSY_STATUSES = (429, 503, 529)
_GEMINI_DELAY = re.compile(rb'"retryDelay":\s*"([\d.]+)s"')


class Providers:
    def __init__(self) -> None:
        self._client: aiohttp.ClientSession | None = None
        self._blocked_until: dict[Hashable, float] = {}
        self.refusing_usage_option: set[str] = set()  # base URLs

    @property
    def client(self) -> aiohttp.ClientSession:
        """The client waits as long as the agent does, and shares no cookies between episodes."""
        if self._client is None:
            self._client = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SEC),
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SEC),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("User-Agent", "Content-Type"),
            )
        return self._client

    async def aclose(self) -> None:
        if self._client:
            await self._client.close()

    def wait_sec(self, quota: Hashable) -> float:
        """How long the provider has asked us to wait. A `quota` is what it limits."""
        return max(self._blocked_until.get(quota, 0.0) - time.monotonic(), 0.0)

    def heed(
        self, quota: Hashable, status: int | None, headers: Mapping[str, str], body: bytearray
    ) -> None:
        if status in _BUSY_STATUSES:
            wait = min(max(_asked_wait_sec(headers, body), self.wait_sec(quota)), LONGEST_WAIT_SEC)
            self._blocked_until[quota] = time.monotonic() + wait


def proxy_for(url: URL, env: Mapping[str, str]) -> str | None:
    """The proxy that the agent's own client would choose, given these variables."""

    def variable(kind: str) -> str:
        return env.get(f"{kind}_proxy") or env.get(f"{kind.upper()}_PROXY") or ""

    proxy, exempt = variable(url.scheme), {"no": variable("no")}
    is_exempt = urllib.request.proxy_bypass_environment(f"{url.host}:{url.port}", exempt)  # type: ignore[attr-defined]
    if not proxy or is_exempt or url.host in ("127.0.0.1", "localhost", "::1"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@cache
def trusted_certificates() -> ssl.SSLContext:
    """The system's or $SSL_CERT_FILE's, and those that the providers' SDKs bring."""
    import certifi

    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context


def _asked_wait_sec(headers: Mapping[str, str], body: bytearray) -> float:
    if (milliseconds := as_amount(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    if (seconds := as_amount(headers.get("retry-after"))) is not None:
        return seconds
    with suppress(ValueError):
        return parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time()
    return (as_amount(found[1].decode()) or 0.0) if (found := _GEMINI_DELAY.search(body)) else 0.0

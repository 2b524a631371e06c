"""A connection to servers that someone else runs, and the credentials that give it a role."""

import logging
import os
import random
import re
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Literal

import msgspec

from scoreledger.errors import InputError, StoreError
from scoreledger.files import SettingsFile, user_path
from scoreledger.ledger.store import names
from scoreledger.ledger.store.connection import (
    OLDEST_SERVER,
    NatsConnection,
    NoAnswerError,
    Retries,
)

if TYPE_CHECKING:
    from nats.aio.client import Client


CREDENTIALS_VARIABLE = "SCORELEDGER_CREDENTIALS"

type Role = Literal["judge", "submitter", "worker", "reader"]
_SMALLEST_MAX_PAYLOAD = 2**20
_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes, for a host and for an address
_DENIAL = re.compile(r'permissions violation for (?:publish|subscription) to "([^"]+)"')


class Credentials(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    role: Role = "judge"  # as is everyone, on servers that know no roles
    user: str = ""
    password: str = ""
    ca: str = ""  # as PEM

    def tls(self) -> ssl.SSLContext | None:
        return ssl.create_default_context(cadata=self.ca) if self.ca else None

    def as_toml(self) -> str:
        lines = [f'{name} = "{getattr(self, name)}"' for name in ("role", "user", "password")]
        return "\n".join([*lines, f'ca = """\n{self.ca}"""', ""])

    def refusal(self, subject: str) -> str:
        """What to tell a user to whom the servers denied `subject`, which is in lower case."""
        if self.role == "judge":
            return f"the servers deny {subject} to {self.user}: a judge needs every subject"
        action, role = "do that", "judge"
        if subject.endswith(names.HIDDEN.lower()):
            action = "read scorers or hidden data"
        elif names.QUEUE.lower() in subject or f"{names.JUDGE}.work" in subject:
            if self.role == "reader":
                files = "a submitter's file, or for `worker` to a worker's"
                return f"a reader may not run episodes: set ${CREDENTIALS_VARIABLE} to {files}"
            action, role = "take episodes from the queue", "worker"
        elif subject.startswith((names.JUDGE, names.SUBJECTS[names.BLOBS], "scoreledger.hidden")):
            action, role = "start or change anything", "submitter"
        elif any(stream.lower() in subject for stream in (names.EVENTS, names.NOTICES)):
            action, role = "read the log", "reader"
        return f"a {self.role} may not {action}: set ${CREDENTIALS_VARIABLE} to a {role}'s file"


def own_credentials() -> Credentials:
    if not (name := os.environ.get(CREDENTIALS_VARIABLE)):
        return Credentials()
    file = SettingsFile.read(user_path(name))
    table = file.table() or {}
    if isinstance(role := table.get("role"), str):
        table["role"] = role.strip().lower()
    credentials = file.convert(table, Credentials)
    try:
        credentials.tls()
    except (ssl.SSLError, ValueError, TypeError) as error:
        raise file.error("ca", "it must be a certificate, as PEM text") from error
    return credentials


class RemoteNatsConnection(NatsConnection):
    """Tries each server in turn, and puts their refusals in words that a user can act on."""

    is_shared = True

    def __init__(self, urls: Sequence[str], credentials: Credentials) -> None:
        super().__init__()
        logging.getLogger("asyncio").addFilter(_is_worth_logging)
        self.api = names.JETSTREAM if credentials.role == "judge" else names.IMPORTED_JETSTREAM
        self._urls = random.sample(urls, len(urls))
        self._credentials = credentials
        self._tls = credentials.tls()
        self._denied: str | None = None

    @asynccontextmanager
    async def exchange(self, timeout: float) -> AsyncIterator["Client"]:
        try:
            async with super().exchange(timeout) as client:
                yield client
        except NoAnswerError:
            if self._denied:
                raise InputError(self._credentials.refusal(self._denied)) from None
            raise

    async def _connect(self) -> "Client":
        self._denied = None
        async for _ in Retries("connect to the lab's servers"):
            problems = []
            for url in list(self._urls):
                self._urls.append(self._urls.pop(0))  # the one that fails next is tried last
                try:
                    return await self._open_checked(url)
                except self._failures as error:
                    problems.append(self._explain(url, error))
            # A lab that was never reached is more likely misnamed than restarting.
            if self._client is None:
                raise next((one for one in problems if isinstance(one, InputError)), problems[0])
        raise AssertionError("Retries raises when it gives up")

    async def _open_checked(self, url: str) -> "Client":
        client = await self._open(
            url,
            self._credentials.role,
            user=self._credentials.user or None,
            password=self._credentials.password or None,
            tls=self._tls,
            connect_timeout=5,
            ping_interval=2,  # a network that is cut says nothing
            max_outstanding_pings=3,
        )
        version = client.connected_server_version
        is_old = (version.major, version.minor) < OLDEST_SERVER
        if is_old or client.max_payload < _SMALLEST_MAX_PAYLOAD:
            await client.close()
            raise InputError(f"{url} must be NATS 2.10 or later, and its max_payload at least 1 MB")
        return client

    async def _on_error(self, error: Exception) -> None:
        """The server tells of a denial here, and leaves the request unanswered."""
        if denial := _DENIAL.search(str(error).lower()):
            self._denied = denial[1]
            self._end_waits()

    def _explain(self, url: str, error: Exception) -> InputError | StoreError:
        from nats.errors import SecureConnWantedError

        file = "the file that `scoreledger configure` last wrote for your role"
        fix = f"set ${CREDENTIALS_VARIABLE} to {file}"
        if isinstance(error, ssl.SSLCertVerificationError):
            if error.verify_code in _NAME_MISMATCHES:
                fix = "name the server as it was named to `scoreledger configure`"
            return InputError(f"cannot trust {url} ({error.verify_message}): {fix}")
        if isinstance(error, SecureConnWantedError):
            return InputError(f"{url} offers no TLS: set it up there, or do without by nats://")
        if "authorization violation" in str(error).lower():
            return InputError(f"{url} does not take these credentials: {fix}")
        return StoreError(f"no NATS server answers at {url}: check the URL, and that it runs")


def _is_worth_logging(line: logging.LogRecord) -> bool:
    """The way in which nats-py turns to TLS has asyncio warn, harmlessly, at every close."""
    return "eof_received()" not in str(line.msg)

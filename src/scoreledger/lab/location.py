"""What --lab names: a folder, or servers at a URL, for which this machine keeps a folder too."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

from scoreledger.errors import InputError
from scoreledger.files import user_data
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.trusted_folders import refuse_links
from scoreledger.ledger.checkpoints import Note

DEFAULT_PORT = 4222
_BARE_ADDRESS = re.compile(r"[\w.-]+:\d{2,5}(,.*)?", re.ASCII)


@dataclass(frozen=True)
class RemoteLogFolder(LabFolder):
    """A folder that remembers a log which is kept on servers elsewhere."""

    needs_trust: ClassVar[bool] = False

    def private_folders(self) -> tuple[Path, ...]:
        return self.run, self.all_logs

    def read_checkpoint(self) -> Note | None:
        advice = ". If the servers were restored from a backup on purpose, delete that file"
        return (note := super().read_checkpoint()) and note._replace(advice=advice)


@dataclass(frozen=True)
class RemoteLab(RemoteLogFolder):
    """Its `public_key` is the one that was pinned, and its `checkpoint` the latest one seen."""

    servers: tuple[str, ...]

    @classmethod
    def of(cls, url: str) -> "RemoteLab":
        scheme = url.strip().partition("://")[0]
        parts = filter(None, map(str.strip, url.split(",")))
        servers = sorted({_server(one if "://" in one else f"{scheme}://{one}") for one in parts})
        if len({server.partition(":")[0] for server in servers}) > 1:
            raise InputError("a lab's servers must all be tls:// or all be nats://")
        places = [server.partition("://")[2] for server in servers]
        digest = sha256(",".join(places).encode()).hexdigest()[:8]
        name = re.sub(r"[^\w.]+", "-", places[0], flags=re.ASCII).strip("-")[:60]
        return cls(user_data() / "labs" / f"{name}-{digest}", tuple(servers))

    @property
    def location(self) -> str:
        return ",".join(self.servers)

    def exists(self) -> bool:
        """Always true here: only its servers could say otherwise."""
        return True


def lab_at(location: str | os.PathLike[str]) -> LabFolder:
    if "://" in (text := str(location)):
        return RemoteLab.of(text)
    if isinstance(location, str) and _BARE_ADDRESS.fullmatch(text) and not Path(text).exists():
        raise InputError(f"for servers, write tls://{text}, and for a new folder ./{text}")
    refuse_links(folder := LabFolder.at(location))
    return folder


def shared_lab(location: str, what: str) -> RemoteLab:
    """Returns the lab if it is at a URL, and otherwise refuses `what`."""
    if "://" not in location:
        raise InputError(
            f"{what} needs a lab that machines can share: give --lab a URL, such as "
            "nats://127.0.0.1:4222 (`scoreledger configure` sets its servers up)"
        )
    return RemoteLab.of(location)


def _server(url: str) -> str:
    if "@" in url:
        raise InputError(
            "a lab's URL is printed and logged, so it takes no password: put that in a file, "
            "and name it in $SCORELEDGER_CREDENTIALS"
        )
    with suppress(ValueError):
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port or DEFAULT_PORT
        is_bare = not (parts.path.strip("/") or parts.query or parts.fragment)
        if parts.scheme in ("nats", "tls") and host and is_bare:
            return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}:{port}"
    raise InputError(
        f"{url[:100]!r} is not a lab's URL: write tls://HOST:PORT or nats://HOST:PORT, "
        "with commas between servers"
    )

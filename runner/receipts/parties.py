"""The outside parties that a user has named, and where a registered sweep's are kept.

Their URLs may hold credentials, and a lab may be a stranger's. So they are kept in the user's own
data, under a name that only the lab's secret gives, and never in the lab or on its log.
"""

import hmac
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from yarl import URL

from scoreledger.errors import InputError
from scoreledger.files import replace_file, user_data
from scoreledger.runner.lab_session import Session

MAX_PARTIES = 8

type Kind = Literal["timestamp", "witness"]  # also the option that names one


class Party(msgspec.Struct, frozen=True):
    kind: Kind
    url: str

    def __str__(self) -> str:
        """Leaves out the parts of the URL that may be secret."""
        what = "witness" if self.kind == "witness" else "timestamp authority"
        return f"the {what} at {URL(self.url).host_port_subcomponent}"


def parse_parties(timestamps: Iterable[str], witnesses: Iterable[str]) -> list[Party]:
    parties = [_parse("timestamp", url) for url in timestamps]
    parties = list(dict.fromkeys([*parties, *(_parse("witness", url) for url in witnesses)]))
    if len(parties) > MAX_PARTIES:
        raise InputError(f"name at most {MAX_PARTIES} timestamp authorities and witnesses in all")
    return parties


def save_parties(session: Session, sweep_id: str, parties: list[Party]) -> None:
    path = _path(session, sweep_id)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(path, msgspec.json.encode(parties), mode=0o600)
    except OSError as error:
        raise InputError(
            f"cannot keep the URLs in {path.parent} ({error.strerror}): "
            "set $XDG_DATA_HOME to a writable folder"
        ) from error


def saved_parties(session: Session, sweep_id: str) -> list[Party]:
    """Empty unless this user registered the sweep on this machine."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_path(session, sweep_id).read_bytes(), type=list[Party])
    return []


def _parse(kind: Kind, text: str) -> Party:
    with suppress(ValueError):
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host and url.port:
            return Party(kind, str(url))
    raise InputError(f"--{kind} takes a URL that begins with https:// or http:// and names a host")


def _path(session: Session, sweep_id: str) -> Path:
    name = hmac.digest(session.salt_key, f"parties.{sweep_id}".encode(), "sha256").hex()
    return user_data() / "registrations" / name

"""Who a process is to a lab at a URL."""

import os
import ssl
from pathlib import Path
from typing import Literal

import msgspec

from scoreledger.files import SettingsFile
from scoreledger.ledger.store import names

CREDENTIALS_VARIABLE = "SCORELEDGER_CREDENTIALS"

type Role = Literal["judge", "submitter", "worker", "reader"]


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
    file = SettingsFile.read(Path(name).expanduser())
    table = file.table() or {}
    if isinstance(role := table.get("role"), str):
        table["role"] = role.strip().lower()
    credentials = file.convert(table, Credentials)
    try:
        credentials.tls()
    except (ssl.SSLError, ValueError, TypeError) as error:
        raise file.error("ca", "it must be a certificate, as PEM text") from error
    return credentials

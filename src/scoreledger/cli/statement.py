"""Who makes a correction, and why."""

import getpass
import secrets
from contextlib import suppress
from typing import NamedTuple

from scoreledger.errors import InputError
from scoreledger.ledger.secret_detection import find_secrets

_MAX_CHARS = {"--author": 200, "--reason": 4000}


class Statement(NamedTuple):
    author: str
    reason: str

    @classmethod
    def of(cls, author: str | None, reason: str) -> "Statement":
        with suppress(OSError, KeyError):
            author = getpass.getuser() if author is None else author
        texts = [text.encode(errors="replace").decode().strip() for text in (author or "", reason)]
        for text, (flag, most) in zip(texts, _MAX_CHARS.items(), strict=True):
            if not 0 < len(text) <= most:
                raise InputError(f"{flag} must be 1 to {most:,} characters")
            if any(one.is_sure for one in find_secrets(text.encode())):
                raise InputError(f"{flag} can never be redacted, and holds a secret: take it out")
        return cls(*texts)

    def fields(self) -> tuple[str, str, str]:
        """Those of every correction, with a new request."""
        return secrets.token_hex(16), self.author, self.reason

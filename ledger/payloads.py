"""Payloads: free text and files, which an event's body names by salted hash."""

import hmac
from hashlib import sha256
from typing import NamedTuple

SALT_BYTES = 16
MAX_INLINE_BYTES = 128 * 2**10  # larger payloads go to a blob stream
MAX_PART_BYTES = 32 * 2**20  # of all but a submission
MAX_BLOB_BYTES = 2**30 + SALT_BYTES


class Blob(NamedTuple):
    """A payload as it is stored: its salt, then its content."""

    ref: str
    data: bytes

    @classmethod
    def of(cls, data: bytes) -> "Blob":
        return cls(sha256(data).hexdigest(), data)

    @classmethod
    def salted(cls, content: bytes, salt_key: bytes) -> "Blob":
        """The salt keeps a withheld payload from being guessed through its ref.

        Deriving it from the content under a secret lets equal content be stored once.
        """
        return cls.of(hmac.digest(salt_key, content, "sha256")[:SALT_BYTES] + content)

    @property
    def content(self) -> bytes:
        return self.data[SALT_BYTES:]

"""Files in the cache that count only if they are intact, and were written for the same key."""

from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from scoreledger.files import replace_file

_DIGEST_BYTES = 32


def read_keyed(path: Path, key: bytes) -> bytes | None:
    with suppress(OSError), path.open("rb") as file:
        digest, content = file.read(_DIGEST_BYTES), file.read()
        if digest == _digest(key, content):
            return content
    return None


def write_keyed(path: Path, key: bytes, content: bytes) -> None:
    """Failing is no error, since the content can be worked out again."""
    with suppress(OSError):
        replace_file(path, _digest(key, content) + content, durable=False)


def _digest(key: bytes, content: bytes) -> bytes:
    return sha256(sha256(key).digest() + content).digest()

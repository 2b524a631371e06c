"""Keeps a report's rows beside the tables that they came from, until the cache next grows."""

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256

import msgspec

from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.host.replacing import replace_file
from scoreledger.projections.cache.manifest import Manifest
from scoreledger.projections.rows import Rows

_DIGEST_BYTES = 32


def remembered(
    folder: LabFolder, manifest: Manifest, question: object, answer: Callable[[], Rows]
) -> Rows:
    """`question` holds all that the rows depend on, other than the cache's tables and code."""
    asked = sha256(ascii([manifest.bookmark, question]).encode()).digest()
    path = folder.cache / f"{asked[:16].hex()}.answer"
    with suppress(OSError):
        stored = path.read_bytes()
        if sha256(asked + stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return msgspec.msgpack.decode(stored[_DIGEST_BYTES:], type=Rows)
    rows = answer()
    with suppress(OSError, OverflowError):
        content = msgspec.msgpack.encode(rows)
        replace_file(path, sha256(asked + content).digest() + content, durable=False)
    return rows

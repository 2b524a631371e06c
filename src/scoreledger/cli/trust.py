"""What a reader brings to a log from elsewhere: a key, and a published checkpoint."""

import os
import re
from pathlib import Path

from scoreledger.ledger.checkpoints import find_note
from scoreledger.ledger.errors import InputError
from scoreledger.ledger.keys import PublicKey
from scoreledger.ledger.source import Source

_MAX_FILE_BYTES = 2**20


def open_source(location: str | Path, key: str | None, checkpoint: Path | None) -> Source:
    if os.path.isfile(os.path.join(location, "events.jsonl")):
        raise InputError(f"{location} is a bundle that was unpacked: name its zip file")
    trusted = None if key is None else _parse_key(key)
    published = [find_note(_read(checkpoint), str(checkpoint))] if checkpoint else []
    return Source.at(location, trusted, published)


def _parse_key(given: str) -> PublicKey:
    is_file = os.path.isfile(given)
    text = _read(Path(given)) if is_file else given
    # In a file it must have its prefix, so that a private key's is not taken for one.
    quoted = set(re.findall(r"ed25519:[0-9a-f]{64}\b", text.lower()))
    try:
        return PublicKey.parse(quoted.pop() if len(quoted) == 1 else "" if is_file else text)
    except ValueError as error:
        raise InputError(
            "--key takes what `scoreledger key` prints (ed25519: and 64 hex digits), "
            f"or a file that holds one such key{'' if is_file else ', and this is neither'}"
        ) from error


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > _MAX_FILE_BYTES:
        raise InputError(f"{path} is over {_MAX_FILE_BYTES:,} bytes: copy its few lines to a file")
    is_wide = data[:2] in (b"\xff\xfe", b"\xfe\xff")  # as PowerShell redirects output
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")

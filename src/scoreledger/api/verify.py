"""What a reader brings to a log from elsewhere: a key, and a published checkpoint."""

import os
import re
from pathlib import Path

from scoreledger.errors import InputError
from scoreledger.files import read_quoted
from scoreledger.lab.reader import Source
from scoreledger.ledger.checkpoints import find_note
from scoreledger.ledger.keys import PublicKey


def open_source(location: str | Path, key: str | None, checkpoint: Path | None) -> Source:
    if os.path.isfile(os.path.join(location, "events.jsonl")):
        raise InputError(f"{location} is a bundle that was unpacked: name its zip file")
    trusted = None if key is None else _parse_key(key)
    published = [find_note(read_quoted(checkpoint), str(checkpoint))] if checkpoint else []
    return Source.at(location, trusted, published)


def _parse_key(given: str) -> PublicKey:
    is_file = os.path.isfile(given)
    text = read_quoted(Path(given)) if is_file else given
    # In a file it must have its prefix, so that a private key's is not taken for one.
    quoted = set(re.findall(r"ed25519:[0-9a-f]{64}\b", text.lower()))
    try:
        return PublicKey.parse(quoted.pop() if len(quoted) == 1 else "" if is_file else text)
    except ValueError as error:
        raise InputError(
            "--key takes what `scoreledger key` prints (ed25519: and 64 hex digits), "
            f"or a file that holds one such key{'' if is_file else ', and this is neither'}"
        ) from error

"""A lab's public key and checkpoint: as its owner publishes them, and as a reader gives them."""

import os
import re
from pathlib import Path

from scoreledger.errors import InputError
from scoreledger.files import read_text
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.pinned_keys import public_key_of
from scoreledger.lab.reader import Source
from scoreledger.lab.services import rotate_key
from scoreledger.ledger.checkpoints import Note, find_note
from scoreledger.ledger.keys import PublicKey

type Given = str | os.PathLike[str] | None  # a text, or the file that holds it


def public_key(lab: LabFolder, *, rotate: bool = False) -> str:
    """With `rotate`, the key is first replaced by a new one. The lab must be idle for that."""
    lab.must_exist()
    if rotate:
        rotate_key(lab)
    return str(public_key_of(lab))


def checkpoint(lab: LabFolder) -> str:
    """Signs the log's root, and logs that it is published. It begins the lab if there is none."""
    from scoreledger.judge import protocol as p
    from scoreledger.runner.lab_session import ask_judge

    [reply] = ask_judge(lab, [p.Publish()])
    assert isinstance(reply, p.Published)
    return reply.text


def open_source(location: str | Path, key: Given, checkpoint: Given) -> Source:
    """A lab or a bundle, with the key and the published checkpoint that its reader trusts."""
    if os.path.isfile(os.path.join(location, "events.jsonl")):
        raise InputError(f"{location} is a bundle that was unpacked: name its zip file")
    for name, given in (("key", key), ("checkpoint", checkpoint)):
        if not isinstance(given, str | os.PathLike | None):
            raise InputError(f"the {name} must be text, or the path of a file that holds it")
    trusted = None if key is None else _parse_key(os.fspath(key))
    published = [] if checkpoint is None else [parse_checkpoint(os.fspath(checkpoint))]
    return Source.at(location, trusted, published)


def _parse_key(given: str) -> PublicKey:
    is_file = os.path.isfile(given)
    text = read_text(Path(given), errors="replace") if is_file else given
    # In a file it must have its prefix, so that a private key's file is not taken for one.
    quoted = set(re.findall(r"ed25519:[0-9a-f]{64}\b", text.lower()))
    try:
        return PublicKey.parse(quoted.pop() if len(quoted) == 1 else "" if is_file else text)
    except ValueError as error:
        raise InputError(
            "--key takes what `scoreledger key` prints (ed25519: and 64 hex digits), "
            f"or a file that holds one such key{'' if is_file else ', and this is neither'}"
        ) from error


def parse_checkpoint(given: str) -> Note:
    """From its own lines, or from the file of that name."""
    if "\n" in given.strip():
        return find_note(given, "the text given")
    return find_note(read_text(Path(given), errors="replace"), given)

"""Checkpoints: signed roots of the whole log, as C2SP checkpoint text."""

import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from hashlib import sha256
from typing import NamedTuple

from scoreledger.ledger.errors import VerificationError
from scoreledger.ledger.keys import PublicKey, Signer
from scoreledger.ledger.merkle import MerkleTree, leaf_hash
from scoreledger.ledger.records import Head

_HASH = "([A-Za-z0-9+/]{43}=)"
_TEXT = re.compile(rf"scoreledger/([0-9a-f]{{32}})\n([0-9]{{1,19}})\n{_HASH}\nheads {_HASH}\n")
_SIGNATURE_LINE = re.compile(r"— (\S+) ([A-Za-z0-9+/]{91}=)")
_ED25519 = b"\x01"


class Checkpoint(NamedTuple):
    ledger: str
    size: int
    root: bytes
    heads_root: bytes

    @property
    def origin(self) -> str:
        return f"scoreledger/{self.ledger}"

    def text(self) -> str:
        return f"{self.origin}\n{self.size}\n{_b64(self.root)}\nheads {_b64(self.heads_root)}\n"

    def signed_by(self, signer: Signer) -> str:
        signature = _key_hint(self.origin, signer.public) + signer.sign(self.text().encode())
        return f"{self.text()}\n— {self.origin} {_b64(signature)}\n"


def open_checkpoint(note: str, key: PublicKey, place: str) -> Checkpoint:
    """The checkpoint in a note that `key` signed. Other keys' signatures are passed over."""
    text, _, signature_lines = note.partition("\n\n")
    match = _TEXT.fullmatch(text + "\n")
    if match is None:
        raise VerificationError(f"{place} is damaged: it is not checkpoint text")
    checkpoint = Checkpoint(match[1], int(match[2]), b64decode(match[3]), b64decode(match[4]))
    hint = _key_hint(checkpoint.origin, key)
    for line in signature_lines.split("\n"):
        parts = _SIGNATURE_LINE.fullmatch(line)
        if parts and parts[1] == checkpoint.origin:
            raw = b64decode(parts[2])
            intact = _b64(raw) == parts[2] and raw.startswith(hint)
            if intact and key.signed(match[0].encode(), raw[len(hint) :]):
                return checkpoint
    raise VerificationError(f"{place} is not signed by the key {key}")


def heads_root(heads: Mapping[str, Head]) -> bytes:
    leaves = (f"{chain} {head.length} {head.hash}" for chain, head in sorted(heads.items()))
    return MerkleTree(leaf_hash(leaf.encode()) for leaf in leaves).root()


def _key_hint(name: str, key: PublicKey) -> bytes:
    return sha256(name.encode() + b"\n" + _ED25519 + key.raw).digest()[:4]


def _b64(data: bytes) -> str:
    return b64encode(data).decode()

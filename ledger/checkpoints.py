"""Checkpoints: signed roots of the whole log, as C2SP checkpoint text."""

import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from hashlib import sha256
from typing import NamedTuple

from scoreledger.errors import InputError, VerificationError
from scoreledger.ledger.merkle import MerkleTree, leaf_hash
from scoreledger.ledger.public_keys import PublicKey, Signer
from scoreledger.ledger.records import Head

_HASH = "([A-Za-z0-9+/]{43}=)"
_TEXT = re.compile(rf"scoreledger/([0-9a-f]{{32}})\n([0-9]{{1,19}})\n{_HASH}\nheads {_HASH}\n")
_SIGNATURE_LINE = re.compile(r"— (\S+) ([A-Za-z0-9+/]{91}=)")
_QUOTED = re.compile(
    rf"(scoreledger/[0-9a-f]{{32}})[\s>]+([0-9]+)[\s>]+{_HASH}[\s>]+heads\s+{_HASH}"
    r"[\s>]+\S{1,3}\s+\1\s+([A-Za-z0-9+/]{91}=)"
)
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

    def signed_by(self, *signers: Signer) -> str:
        note = f"{self.text()}\n"
        for signer in signers:
            signature = _key_hint(self.origin, signer.public) + signer.sign(self.text().encode())
            note += f"— {self.origin} {_b64(signature)}\n"
        return note


class Note(NamedTuple):
    """A checkpoint as it was found, with signatures that are yet to be checked."""

    checkpoint: Checkpoint
    text: str
    place: str
    advice: str = ""  # for when a log does not extend it

    @classmethod
    def parse(cls, text: str, place: str) -> "Note":
        body = text.partition("\n\n")[0] + "\n"
        if match := _TEXT.fullmatch(body):
            found = Checkpoint(match[1], int(match[2]), b64decode(match[3]), b64decode(match[4]))
            if found.text() == body and found.size:
                return cls(found, text, place)
        raise VerificationError(f"{place} is damaged: it is not checkpoint text")

    def is_signed_by(self, key: PublicKey) -> bool:
        """Other keys' signatures are passed over."""
        origin = self.checkpoint.origin
        hint = _key_hint(origin, key)
        for line in self.text.partition("\n\n")[2].split("\n"):
            parts = _SIGNATURE_LINE.fullmatch(line)
            if parts and parts[1] == origin:
                raw = b64decode(parts[2])
                intact = _b64(raw) == parts[2] and raw.startswith(hint)
                if intact and key.signed(self.checkpoint.text().encode(), raw[len(hint) :]):
                    return True
        return False

    def check_signature(self, key: PublicKey) -> None:
        if not self.is_signed_by(key):
            raise VerificationError(f"{self.place} is not signed by the key {key}")


def find_note(text: str, place: str) -> Note:
    """The checkpoint in a commit or a paper, however its lines were indented or run together."""
    found = list(_QUOTED.finditer(text))
    if len(found) != 1:
        raise InputError(
            f"{place} must hold one checkpoint, and holds {len(found) or 'none'}: "
            "it takes the lines that `scoreledger checkpoint` prints"
        )
    origin, size, root, heads, signature = found[0].groups()
    return Note.parse(f"{origin}\n{size}\n{root}\nheads {heads}\n\n— {origin} {signature}\n", place)


def heads_root(heads: Mapping[str, Head]) -> bytes:
    """`heads` are by the names that checkpoints give the chains."""
    leaves = (f"{chain} {head.length} {head.hash}" for chain, head in sorted(heads.items()))
    return MerkleTree(leaf_hash(leaf.encode()) for leaf in leaves).root()


def _key_hint(name: str, key: PublicKey) -> bytes:
    return sha256(name.encode() + b"\n" + _ED25519 + key.raw).digest()[:4]


def _b64(data: bytes) -> str:
    return b64encode(data).decode()

"""Checkpoints: signed roots of the whole log, as C2SP checkpoint text."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from typing import NamedTuple

from scoreledger.errors import InputError, VerificationError
from scoreledger.ledger.merkle import MerkleTree, leaf_hash
from scoreledger.ledger.public_keys import PublicKey, Signer
from scoreledger.ledger.records import Head

_HASH = "([A-Za-z0-9+/]{43}=)"
_TEXT = re.compile(rf"scoreledger/([0-9a-f]{{32}})\n([0-9]{{1,19}})\n{_HASH}\n(?:heads {_HASH}\n)?")
_SIGNATURE_LINE = re.compile(r"— ([^\s+]+) ([A-Za-z0-9+/]{8,}={0,2})")
_QUOTED = re.compile(
    rf"(scoreledger/[0-9a-f]{{32}})[\s>]+([0-9]+)[\s>]+{_HASH}(?:[\s>]+heads\s+{_HASH})?"
    r"[\s>]+\S{1,3}\s+\1\s+([A-Za-z0-9+/]{91}=)"
)
_ED25519 = b"\x01"
_KEY_ID_BYTES = 4


class NoteKey(NamedTuple):
    """A key as signed notes know it: by a name, and with the type of its signatures."""

    name: str
    signature_type: bytes
    public: PublicKey

    @property
    def id(self) -> bytes:
        named = self.name.encode() + b"\n" + self.signature_type + self.public.raw
        return sha256(named).digest()[:_KEY_ID_BYTES]

    def __str__(self) -> str:
        """Its verifier key, or vkey."""
        return f"{self.name}+{self.id.hex()}+{_b64(self.signature_type + self.public.raw)}"

    def signatures_in(self, lines: Iterable[str]) -> Iterator[bytes]:
        """The signatures that claim to be this key's. Other keys' are ignored."""
        for name, signature in filter(None, map(parse_signature_line, lines)):
            if name == self.name and signature.startswith(self.id):
                yield signature[_KEY_ID_BYTES:]


class Checkpoint(NamedTuple):
    ledger: str
    size: int
    root: bytes
    heads_root: bytes | None = None  # only format 1 has it here, as a fourth line

    @property
    def origin(self) -> str:
        return f"scoreledger/{self.ledger}"

    def text(self) -> str:
        heads = f"heads {_b64(self.heads_root)}\n" if self.heads_root else ""
        return f"{self.origin}\n{self.size}\n{_b64(self.root)}\n{heads}"

    def note_key(self, key: PublicKey) -> NoteKey:
        return NoteKey(self.origin, _ED25519, key)

    def signed_by(self, *signers: Signer) -> str:
        note = f"{self.text()}\n"
        for signer in signers:
            signature = self.note_key(signer.public).id + signer.sign(self.text().encode())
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
            heads = b64decode(match[4]) if match[4] else None
            found = Checkpoint(match[1], int(match[2]), b64decode(match[3]), heads)
            if found.text() == body and found.size:
                return cls(found, text, place)
        raise VerificationError(f"{place} is damaged: it is not checkpoint text")

    def is_signed_by(self, key: PublicKey) -> bool:
        lines, signed = self.text.partition("\n\n")[2].split("\n"), self.checkpoint.text().encode()
        signatures = self.checkpoint.note_key(key).signatures_in(lines)
        return any(key.signed(signed, signature) for signature in signatures)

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
    fourth = f"heads {heads}\n" if heads else ""
    return Note.parse(f"{origin}\n{size}\n{root}\n{fourth}\n— {origin} {signature}\n", place)


def parse_signature_line(line: str) -> tuple[str, bytes] | None:
    """The key's name, and its id followed by the signature."""
    parts = _SIGNATURE_LINE.fullmatch(line)
    if parts is None or len(parts[2]) % 4:
        return None
    signature = b64decode(parts[2])
    return (parts[1], signature) if _b64(signature) == parts[2] else None


def heads_root(heads: Mapping[str, Head]) -> bytes:
    """`heads` are by the names that checkpoints give the chains."""
    leaves = (f"{chain} {head.length} {head.hash}" for chain, head in sorted(heads.items()))
    return MerkleTree(leaf_hash(leaf.encode()) for leaf in leaves).root()


def _b64(data: bytes) -> str:
    return b64encode(data).decode()

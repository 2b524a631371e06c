"""Public keys, and the interface behind which the private one stays."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Protocol

from nacl.bindings import crypto_core_ed25519_is_valid_point, crypto_sign_open
from nacl.exceptions import BadSignatureError

_PREFIX = "ed25519:"
_KEY_BYTES = 32
SIGNATURE_BYTES = 64


def _verify_by_libsodium(signature: bytes, message: bytes, key: bytes) -> bool:
    try:
        crypto_sign_open(signature + message, key)
    except BadSignatureError:
        return False
    return True


_verify = _verify_by_libsodium
with suppress(ImportError):
    from ed25519_zebra import ed_verify  # it takes two thirds of the time

    _verify = ed_verify


@dataclass(frozen=True)
class PublicKey:
    raw: bytes

    @classmethod
    def parse(cls, text: str) -> "PublicKey":
        raw = bytes.fromhex(text.strip().lower().removeprefix(_PREFIX))
        if len(raw) != _KEY_BYTES:
            raise ValueError(f"a public key has {_KEY_BYTES} bytes")
        return cls(raw)

    def __str__(self) -> str:
        return _PREFIX + self.raw.hex()

    @cached_property
    def id(self) -> str:
        return sha256(self.raw).hexdigest()[:16]

    def signed(self, message: bytes, signature: bytes) -> bool:
        is_possible = self._is_sound and len(signature) == SIGNATURE_BYTES
        return is_possible and _verify(signature, message, self.raw)

    @cached_property
    def _is_sound(self) -> bool:
        """Anyone can sign for a point of small order, and Zebra would take one as a key."""
        return crypto_core_ed25519_is_valid_point(self.raw)


class Signer(Protocol):
    @property
    def public(self) -> PublicKey: ...

    def sign(self, message: bytes) -> bytes: ...

"""Public keys, and the interface behind which the private one stays."""

from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Protocol

from nacl.bindings import crypto_core_ed25519_is_valid_point, crypto_sign_open
from nacl.exceptions import BadSignatureError

_PREFIX = "ed25519:"
_KEY_BYTES = 32
SIGNATURE_BYTES = 64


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
        if not self._is_sound or len(signature) != SIGNATURE_BYTES:
            return False
        try:
            crypto_sign_open(signature + message, self.raw)
        except BadSignatureError:
            return False
        return True

    @cached_property
    def _is_sound(self) -> bool:
        """Whether it is in the prime-order group. Verifiers disagree about other points."""
        return crypto_core_ed25519_is_valid_point(self.raw)


class Signer(Protocol):
    @property
    def public(self) -> PublicKey: ...

    def sign(self, message: bytes) -> bytes: ...

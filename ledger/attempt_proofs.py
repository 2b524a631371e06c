"""Labels for series of attempts: the episodes whose `conditions` are equal.

A label comes from the lab's verifiable random function (VRF). So a bundle can show that no withheld
plan has the label of its own episodes, while nobody can guess what another label stands for.
"""

from hashlib import sha256, sha512

from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from scoreledger.ledger.episode_spec import EpisodeSpec

_SUITE = b"\x03"
_ORDER = 2**252 + 27742317777372353535851937790883648493
_PROOF_BYTES = 80


def series_of(spec: EpisodeSpec) -> str:
    """What the VRF is applied to. It can be guessed, so it is logged only for format 1's plans."""
    return sha256(spec.conditions()).hexdigest()


def label(proof: bytes) -> str:
    return _derived(proof, "series")


def alias(proof: bytes, episode_id: str) -> str:
    """What checkpoints call an episode, since its id would confirm a guess at its plan."""
    return _derived(proof, f"episode.{episode_id}")


def _derived(proof: bytes, purpose: str) -> str:
    gamma = proof[:32]  # the point that all sound proofs of a message share
    return sha256(gamma + purpose.encode()).hexdigest()[:32]


class VrfKey:
    """ECVRF-EDWARDS25519-SHA512-TAI of RFC 9381, on libsodium's curve.

    A key gives exactly one output for each message. Only its holder can compute that output, and a
    proof lets anyone check it.
    """

    def __init__(self, seed: bytes) -> None:
        expanded = sha512(seed).digest()
        clamped = _number(expanded[:32]) & (2**254 - 8) | 2**254  # as Ed25519 does
        self._secret, self._nonce_key = _scalar(clamped), expanded[32:]
        self.public = _times_base(self._secret)

    def prove(self, message: bytes) -> bytes:
        point = _to_curve(self.public, message)
        gamma = _times(self._secret, point)
        nonce = sodium.crypto_core_ed25519_scalar_reduce(sha512(self._nonce_key + point).digest())
        challenge = _challenge(self.public, point, gamma, _times_base(nonce), _times(nonce, point))
        product = sodium.crypto_core_ed25519_scalar_mul(challenge.ljust(32, b"\0"), self._secret)
        return gamma + challenge + sodium.crypto_core_ed25519_scalar_add(nonce, product)


def is_proof(public: bytes, message: bytes, proof: bytes) -> bool:
    """Stricter than the RFC: libsodium multiplies only points of the prime-order group."""
    gamma, challenge, response = proof[:32], proof[32:48], proof[48:]
    if len(public) != 32 or len(proof) != _PROOF_BYTES or _number(response) >= _ORDER:
        return False
    point, factor = _to_curve(public, message), challenge.ljust(32, b"\0")
    try:
        on_base = sodium.crypto_core_ed25519_sub(_times_base(response), _times(factor, public))
        on_point = sodium.crypto_core_ed25519_sub(_times(response, point), _times(factor, gamma))
    except CryptoError:
        return False
    return challenge == _challenge(public, point, gamma, on_base, on_point)


def _to_curve(public: bytes, message: bytes) -> bytes:
    attempt = 0
    while True:
        try:
            return _without_cofactor(_hash(1, public, message, bytes([attempt]))[:32])
        except CryptoError:  # half of all strings are no point
            attempt += 1


def _without_cofactor(point: bytes) -> bytes:
    for _ in range(3):
        point = sodium.crypto_core_ed25519_add(point, point)
    return point


def _challenge(*points: bytes) -> bytes:
    return _hash(2, *points)[:16]


def _hash(purpose: int, *parts: bytes) -> bytes:
    return sha512(b"".join([_SUITE, bytes([purpose]), *parts, b"\0"])).digest()


def _times(scalar: bytes, point: bytes) -> bytes:
    return sodium.crypto_scalarmult_ed25519_noclamp(scalar, point)


def _times_base(scalar: bytes) -> bytes:
    return sodium.crypto_scalarmult_ed25519_base_noclamp(scalar)


def _number(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _scalar(number: int) -> bytes:
    return (number % _ORDER).to_bytes(32, "little")

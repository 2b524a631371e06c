"""The private key. No process but the judge's loads this module."""

import hmac
import secrets
from pathlib import Path

from nacl.bindings import crypto_sign, crypto_sign_seed_keypair

from scoreledger.errors import InputError, VerificationError
from scoreledger.files import read_text, replace_file
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger.attempt_proofs import VrfKey
from scoreledger.ledger.public_keys import SIGNATURE_BYTES, PublicKey

_OWNER_ONLY = 0o600


class JudgeKey:
    def __init__(self, seed: bytes, salt_key: bytes | None = None) -> None:
        public, self._secret = crypto_sign_seed_keypair(seed)
        self.public = PublicKey(public)
        self.salt_key = salt_key or hmac.digest(seed, b"scoreledger.salt", "sha256")
        self.series = VrfKey(hmac.digest(self.salt_key, b"scoreledger.series", "sha256"))

    def sign(self, message: bytes) -> bytes:
        return crypto_sign(message, self._secret)[:SIGNATURE_BYTES]


def load_key(folder: LabFolder) -> JudgeKey:
    """Returns the lab's key, creating it for a new lab. Writes the public key if it is missing."""
    path = folder.private_key
    if not path.exists() and not folder.exists():
        replace_file(path, f"{secrets.token_hex(32)}\n".encode(), mode=_OWNER_ONLY)
    key = _read(path)
    if path.stat().st_mode & 0o777 != _OWNER_ONLY:
        path.chmod(_OWNER_ONLY)  # a copy of the folder may have widened it
    if not folder.public_key.exists():
        replace_file(folder.public_key, f"{key.public}\n".encode())
    elif folder.read_public_key() != key.public:
        raise VerificationError(f"{path} is not the key of {folder.public_key}: restore the pair")
    return key


def make_next_key(folder: LabFolder, current: JudgeKey) -> JudgeKey:
    """The new key keeps the salt key, so that equal content keeps its ref."""
    text = f"{secrets.token_hex(32)}\n{current.salt_key.hex()}\n"
    replace_file(folder.next_key, text.encode(), mode=_OWNER_ONLY)
    return _read(folder.next_key)


def switch_to_next_key(folder: LabFolder, in_force: PublicKey) -> JudgeKey:
    """Ends a rotation that is on the log, even one that a crash cut short."""
    if not folder.next_key.exists() or _read(folder.next_key).public != in_force:
        raise VerificationError(
            f"{folder.private_key} was retired, and the lab's key is now {in_force}: put that "
            f"key's file in its place, and delete {folder.public_key.name}"
        )
    folder.public_key.unlink(missing_ok=True)
    folder.next_key.replace(folder.private_key)
    return load_key(folder)


def _read(path: Path) -> JudgeKey:
    try:
        seed, *salt_key = map(bytes.fromhex, read_text(path).split())
        return JudgeKey(seed, *salt_key[:1])
    except (InputError, ValueError) as error:
        raise VerificationError(
            f"{path} is missing or damaged, so this lab can be read but not added to: "
            "restore the file, or use a new --lab"
        ) from error

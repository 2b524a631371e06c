"""The private key. No process but the judge's loads this module."""

import hmac
import secrets

from nacl.bindings import crypto_sign, crypto_sign_seed_keypair

from scoreledger.ledger.errors import VerificationError
from scoreledger.ledger.host.folder import LabFolder, replace_file
from scoreledger.ledger.keys import SIGNATURE_BYTES, PublicKey

_OWNER_ONLY = 0o600


class JudgeKey:
    def __init__(self, seed: bytes) -> None:
        public, self._secret = crypto_sign_seed_keypair(seed)
        self.public = PublicKey(public)
        self.salt_key = hmac.digest(seed, b"scoreledger.salt", "sha256")

    def sign(self, message: bytes) -> bytes:
        return crypto_sign(message, self._secret)[:SIGNATURE_BYTES]


def load_key(folder: LabFolder) -> JudgeKey:
    """The lab's key, made now if the lab is new. Writes the public key where that is missing."""
    path = folder.private_key
    if not path.exists() and not folder.exists():
        replace_file(path, f"{secrets.token_hex(32)}\n".encode(), mode=_OWNER_ONLY)
    try:
        key = JudgeKey(bytes.fromhex(path.read_text("utf-8-sig")))
    except (OSError, ValueError) as error:
        raise VerificationError(
            f"{path} is missing or damaged, so this lab can be read but not added to: "
            "restore the file, or use a new --lab"
        ) from error
    if path.stat().st_mode & 0o777 != _OWNER_ONLY:
        path.chmod(_OWNER_ONLY)  # a copy of the folder may have widened it
    if not folder.public_key.exists():
        replace_file(folder.public_key, f"{key.public}\n".encode())
    elif folder.read_public_key() != key.public:
        raise VerificationError(f"{path} is not the key of {folder.public_key}: restore the pair")
    return key

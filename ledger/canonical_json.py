"""Settings as plain JSON, and their hashes, which are the same whatever the order of the keys."""

import json
from hashlib import sha256
from typing import Any

from scoreledger.errors import InputError

_MAX_BYTES = 64 * 2**10
_MAX_DEPTH = 16


def digest(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def plain_json(value: object, what: str) -> Any:
    """A copy that JSON holds exactly. Anything else could not be logged as it was meant."""
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False, default=_from_numpy)
        size = len(text.encode())
        copy = json.loads(text)
        _check(copy, 0)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{what} must be text, finite numbers, booleans, or lists and dicts of those: {error}"
        ) from error
    if size > _MAX_BYTES:
        raise InputError(f"{what} must be at most {_MAX_BYTES:,} bytes: use a file instead")
    return copy


def _from_numpy(value: Any) -> object:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"found a {type(value).__name__}")


def _check(value: object, depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise ValueError(f"found more than {_MAX_DEPTH} levels")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError("found a number of more than 64 bits")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check(item, depth + 1)

"""The user's cache of images. An entry is whole or absent, even if its builder is killed."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path

from scoreledger.files import remove_folder, user_cache
from scoreledger.ledger.canonical_json import digest
from scoreledger.system import locks

_LAYOUT_VERSION = 1  # raise it when the same inputs are to give another image


def place_of(inputs: object) -> Path:
    folder = user_cache() / "images"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder / f"{_LAYOUT_VERSION}-{digest(inputs)[:32]}"


async def cached(
    inputs: object, make: Callable[[Path], Awaitable[None]], *, rebuild: bool = False
) -> Path:
    """Returns the folder that `make` has filled. Other callers for that entry wait meanwhile."""
    entry = place_of(inputs)
    lock = await locks.acquire_in_turn(entry.with_suffix(".lock"))
    draft = entry.with_suffix(".draft")
    try:
        if rebuild or not entry.exists():
            remove_folder(draft)
            draft.mkdir()
            await make(draft)
            remove_folder(entry)
            draft.rename(entry)
    finally:
        remove_folder(draft)
        os.close(lock)
    return entry

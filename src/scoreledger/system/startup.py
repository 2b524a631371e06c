"""Shortens the start and end of our own processes. Users' programs are left alone."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_is_our_process = False


def begin() -> None:
    global _is_our_process
    _is_our_process = True
    # At the default rate, a fifth of an import's time goes on looking for garbage.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # or else it looks for garbage again on the way out


@contextmanager
def without_websockets() -> Iterator[None]:
    """For them nats-py loads aiohttp, which takes thrice as long as all the rest of it."""
    if not _is_our_process or "aiohttp" in sys.modules:
        yield
        return
    sys.modules["aiohttp"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["aiohttp"]

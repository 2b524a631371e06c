"""Shortens the start and end of our own processes. Users' programs are left alone."""

import atexit
import gc
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_is_our_process = False


def begin() -> None:
    """Call it first, in a process that runs only scoreledger's own program."""
    global _is_our_process
    _is_our_process = True
    # At the default rate, a fifth of an import's time is spent looking for garbage.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # or else it looks for garbage again on the way out


def load_nats() -> None:
    """Imports nats without websockets, for which it would load the much slower aiohttp."""
    if _is_our_process and "aiohttp" not in sys.modules:
        sys.modules["aiohttp"] = None  # type: ignore[assignment]
        try:
            import nats  # noqa: F401
        finally:
            del sys.modules["aiohttp"]

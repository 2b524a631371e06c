"""Advisory file locks. The kernel frees them when their holder dies, however it dies."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scoreledger.errors import StoreError

_POLL_SEC = 0.05


def acquire(path: Path, *, shared: bool = False, wait: bool = True) -> int | None:
    """Returns the descriptor that holds the lock, or None if it is taken and `wait` is off."""
    try:
        import fcntl
    except ImportError as error:
        raise StoreError("a lab needs file locks that Windows lacks: use WSL") from error

    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    try:
        fcntl.flock(descriptor, mode)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


@contextmanager
def holding(path: Path, *, shared: bool = False) -> Iterator[None]:
    """Waits for the lock, and keeps it for the block."""
    descriptor = acquire(path, shared=shared)
    assert descriptor is not None
    try:
        yield
    finally:
        os.close(descriptor)


async def acquire_in_turn(path: Path) -> int:
    """Waits for the lock without blocking the event loop. It can be cancelled."""
    while (descriptor := acquire(path, wait=False)) is None:
        await asyncio.sleep(_POLL_SEC)
    return descriptor


def is_free(path: Path, *, shared: bool = False) -> bool:
    try:
        descriptor = acquire(path, shared=shared, wait=False)
    except FileNotFoundError:
        return True
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is not None

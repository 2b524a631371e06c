"""The event loop of the judge and of a runner's command: uvloop, which needs a quarter less CPU."""

import os
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any


def run[T](work: Coroutine[Any, Any, T]) -> T:
    import uvloop

    # Its subprocesses get what we inherited, so one could hold the judge's lock after its death.
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor > 2:
            with suppress(OSError):  # the listing's own is closed by now
                os.set_inheritable(descriptor, False)
    return uvloop.run(work)

"""The memory of a command with all its processes: the judge, the server, scorers and agents."""

import time
from contextlib import suppress

import psutil

_POLL_SEC = 0.1


def megabytes_of(process):
    """Pages that several of them share count once, where the system tells which they are."""
    total = 0
    with suppress(psutil.Error):
        for one in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                memory = one.memory_full_info()
                total += getattr(memory, "pss", memory.rss)
    return total / 1e6


def peak_megabytes(command, **options):
    """To look takes CPU, so this run is not one to time."""
    process, peak = psutil.Popen(list(map(str, command)), **options), 0
    while process.poll() is None:
        peak = max(peak, megabytes_of(process))
        time.sleep(_POLL_SEC)
    assert process.returncode == 0, command
    return peak

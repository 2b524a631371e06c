"""What a benchmark ran on, and what a command took of it."""

import os
import platform
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import NamedTuple

import psutil

from scoreledger.lab.embedded_server import find_server, server_version


class Measured(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the command, or of any process that it waited for
    printed: str


def describe_machine():
    server = ".".join(map(str, server_version(find_server().path)))
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"Python {platform.python_version()}, nats-server {server}"
    )


def measured(*command, **options):
    began = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, **options
    )
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return Measured(time.perf_counter() - began, usage.ru_maxrss / 1000, printed)


def measured_with_children(*command):
    """Its memory is the most that it and all its processes held at once."""
    began, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output)
        waiting = ThreadPoolExecutor(1).submit(lambda: (process.wait(), time.perf_counter()))
        while wait([waiting], timeout=0.05).not_done:
            with suppress(psutil.Error):
                family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
                peak = max(peak, sum(one.memory_info().rss for one in family))
        status, ended = waiting.result()
        assert status == 0, command
        output.seek(0)
        return Measured(ended - began, peak / 1e6, output.read())

"""What a benchmark ran on, and what a command took of it."""

import os
import platform
import subprocess
import time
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

"""What a benchmark ran on."""

import os
import platform

import psutil

from scoreledger.ledger.host.server_binary import find_server, server_version


def describe_machine():
    server = ".".join(map(str, server_version(find_server().path)))
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"Python {platform.python_version()}, nats-server {server}"
    )

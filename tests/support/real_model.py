"""A real model on llama.cpp's server."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from urllib.request import urlopen

import pytest

from tests.support.processes import until

MODEL = os.environ.get("SCORELEDGER_TEST_GGUF")


@contextmanager
def llama_server(*flags):
    if not (MODEL and shutil.which("llama-server")):
        pytest.skip("it needs llama-server, and a model's file in $SCORELEDGER_TEST_GGUF")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"

    def is_up():
        with suppress(OSError), urlopen(f"{url}/health"):
            return True

    words = ["llama-server", "--model", MODEL, "--port", str(port), "--threads", "1", *flags]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            until(is_up)
            yield url
        finally:
            process.terminate()

"""The life of a process that answers one question: JSON on stdin, and JSON on stdout."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import msgspec

from scoreledger.system import startup


def answer_and_exit(answer: Callable[[Any], msgspec.Struct]) -> NoReturn:
    """`answer` may run the user's code, so what it prints goes to stderr."""
    startup.begin()
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.path.append(os.getcwd())  # last, so that a user's files hide no library
    with output:
        output.write(msgspec.json.encode(answer(json.load(sys.stdin))))
    os._exit(0)  # that code may have left a thread that never ends

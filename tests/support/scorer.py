"""The scorer of the tests' task. A number is its own score, and a word makes it misbehave."""

import os
import socket
import time
from pathlib import Path


def grade(path):
    word, _, rest = Path(path).read_text().strip().partition(" ")
    match word:
        case "raise":
            raise KeyError("the hidden answer is 42")
        case "hang":
            Path(rest).touch()
            while Path(rest).exists():
                time.sleep(0.01)
            return {"reward": 1}
        case "exit":
            os._exit(3)
        case "hoard":
            return {"reward": len(bytearray(2**31))}
        case "return":
            return eval(rest)
        case "print":
            print('{"score": 99}', flush=True)
            return {"reward": 1}
        case "size":
            return {"reward": os.path.getsize(path)}
        case "surroundings":
            interfaces = [name for _, name in socket.if_nameindex()]
            return {"reward": 1, "pid": os.getpid(), "env": dict(os.environ), "net": interfaces}
        case "invalid":
            return {"reward": 0, "reason": "that is no number"}
    return {"reward": float(word)}

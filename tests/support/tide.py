"""tide-eval's own judge, from a checkout that $TIDE_CHECKOUT names, to compare ours with."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

CHECKOUT = Path(os.environ["TIDE_CHECKOUT"]).resolve() if os.environ.get("TIDE_CHECKOUT") else None
WHEN_ABSENT = "set TIDE_CHECKOUT to a clone of Human-Agent-Society/tide-eval"

# Run as a script, it would listen on every interface.
_ON_LOOPBACK = """
import json, runpy, sys, threading
theirs = runpy.run_path(sys.argv[1], run_name="tide_judge")
server = theirs["ThreadingHTTPServer"](("127.0.0.1", 0), theirs["Handler"])
server.socket.listen(128)  # with its own backlog of 5, eight clients wait out dropped connections
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
for _ in sys.stdin:
    print(json.dumps(theirs["judge"].final_result()["reward"]), flush=True)
"""


def task_folder(name):
    return CHECKOUT / "tasks" / "autoresearch" / "first-party" / name


def without_allowlist(task, copy):
    """Harbor enforces one with an image that an engine with no registry cannot pull."""
    shutil.copytree(task, copy)
    lines = (copy / "task.toml").read_text().splitlines(keepends=True)
    kept = [line for line in lines if not line.startswith(("network_mode", "allowed_hosts"))]
    (copy / "task.toml").write_text("".join(kept))
    return copy


class Judge:
    def __init__(self, process):
        self._process = process
        self.url = f"http://127.0.0.1:{int(process.stdout.readline())}"

    def final_reward(self):
        print(file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())


@contextmanager
def judge_of(task, data_folder):
    script = task / "environment" / "judge_server.py"
    with subprocess.Popen(
        [sys.executable, "-B", "-c", _ON_LOOPBACK, script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"DATA_DIR": str(data_folder), "JUDGE_DIR": str(script.parent)},
    ) as process:
        yield Judge(process)

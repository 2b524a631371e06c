"""What the tests' agents are written with. A copy lies beside each of them."""

import json
import os
import socket
import time
from pathlib import Path

WORK = Path(os.environ.get("SCORELEDGER_WORK_DIR", "."))
STATE = Path(os.environ.get("SCORELEDGER_STATE_DIR", "."))
RESUMED = "SCORELEDGER_RESUMED" in os.environ


def _no_constants(name):
    raise ValueError(f"{name} is not JSON")


def call(route, data=None, key=None, url=None):
    """The status and the body of a GET, or of a POST where there is data."""
    if isinstance(data, dict):
        data = json.dumps(data)
    if data is not None and not isinstance(data, bytes):
        data = str(data).encode()
    # By hand, since importing urllib would be most of what a test's agent costs.
    address, _, path = ((url or os.environ["JUDGE_URL"]) + route).split("//", 1)[1].partition("/")
    lines = [f"{'GET' if data is None else 'POST'} /{path} HTTP/1.0", f"Host: {address}"]
    lines += [] if data is None else [f"Content-Length: {len(data)}"]
    lines += [] if key is None else [f"Idempotency-Key: {key}"]
    host, port = address.split(":")
    with socket.socket() as connection, connection.makefile("rb") as answer:
        connection.connect((host, int(port)))
        connection.sendall("\r\n".join([*lines, "", ""]).encode() + (data or b""))
        head, _, body = answer.read().partition(b"\r\n\r\n")
    if not head:
        raise ConnectionResetError("the connection was closed with no answer")
    if b"content-type: application/json" in head.lower():
        body = json.loads(body, parse_constant=_no_constants)
    return int(head.split()[1]), body


def must(route, data=None, key=None):
    status, body = call(route, data, key)
    assert status == 200, (status, body)
    return body


def submit(value, key=None):
    return must("/submit", value, key)


def snapshot():
    return must("/snapshot", b"")


def note(value, name="notes"):
    """Tells the test, through a file that no snapshot holds."""
    with open(f"{name}.jsonl", "a") as file:
        file.write(json.dumps(value) + "\n")


def save(path, text):
    draft = path.with_name("draft")
    draft.write_text(text)
    draft.replace(path)


def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)

"""What the tests' agents are written with. A copy lies beside each of them."""

import json
import os
import time
import urllib.error
import urllib.request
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
    headers = {} if key is None else {"Idempotency-Key": str(key)}
    request = urllib.request.Request((url or os.environ["JUDGE_URL"]) + route, data, headers)
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        body = response.read()
    if response.headers["Content-Type"].startswith("application/json"):
        body = json.loads(body, parse_constant=_no_constants)
    return response.status, body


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

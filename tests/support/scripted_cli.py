#!/usr/bin/env python3
"""Installed as `claude` or `codex`, it writes that program's session records and calls no model.

Each call uses 1,000 input and 100 output tokens. $CALLS says how many to make; then it submits the
number of calls that its records hold, and then waits, in its first $WAITS runs. With
$SECOND_PROJECT, claude has made one more call in another folder.
"""

import json
import os
import sys
import time
import urllib.request
from pathlib import Path

IS_CLAUDE = Path(sys.argv[0]).name == "claude"
NOW = "2026-01-01T00:00:00Z"


def claude_call(n):
    message = {"id": f"m{n}", "role": "assistant", "model": os.environ["ANTHROPIC_MODEL"]}
    message["usage"] = {"input_tokens": 1000, "output_tokens": 100}
    message["content"] = [{"type": "text", "text": f"call {n}"}]
    return [{"type": "assistant", "sessionId": "s", "uuid": f"u{n}", "message": message}]


def codex_call(n):
    def usage(calls):
        return {"input_tokens": 1000 * calls, "output_tokens": 100 * calls}

    said = {"type": "message", "role": "assistant"}
    said["content"] = [{"type": "output_text", "text": f"call {n}"}]
    info = {"last_token_usage": usage(1), "total_token_usage": usage(n + 1)}
    return [
        {"type": "response_item", "payload": said},
        {"type": "event_msg", "payload": {"type": "token_count", "info": info}},
    ]


def post(route, data):
    urllib.request.urlopen(os.environ["JUDGE_URL"] + route, data).read()


def main():
    if "--version" in sys.argv:
        print("9.8.7")
        return
    if IS_CLAUDE:
        records = Path(os.environ["CLAUDE_CONFIG_DIR"], "projects", "-app", "s.jsonl")
        if "SECOND_PROJECT" in os.environ:
            (other := records.parents[1] / "-other").mkdir(parents=True, exist_ok=True)
            (other / "o.jsonl").write_text(json.dumps(claude_call(-1)[0] | {"timestamp": NOW}))
    else:
        records = Path(os.environ["CODEX_HOME"], "sessions", "2026", "01", "01", "rollout-s.jsonl")
    records.parent.mkdir(parents=True, exist_ok=True)
    is_resumed = "--continue" in sys.argv or "resume" in sys.argv
    first = records.read_text().count('"call ') if is_resumed else 0
    calls = first + int(os.environ["CALLS"])
    for n in range(first, calls):
        with records.open("a") as file:
            for record in (claude_call if IS_CLAUDE else codex_call)(n):
                print(json.dumps(record | {"timestamp": NOW}), file=file)
        Path("draft").write_text(str(n + 1))
        Path("draft").replace("answer")  # a kill must not leave it empty
        time.sleep(0.2)
    waits = calls <= int(os.environ["CALLS"]) * int(os.environ["WAITS"])
    if waits:
        post("/snapshot", b"")
    if "JUDGE_URL" in os.environ:
        post("/submit", str(calls).encode())
    time.sleep(600 if waits else 0)


main()

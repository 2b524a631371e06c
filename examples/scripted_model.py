"""Stands in for a paid model, so that a metered run can be tried without a key.

    python3 examples/scripted_model.py scoreledger run …

It serves OpenAI's Chat Completions on loopback, and runs the command with OPENAI_BASE_URL and
OPENAI_API_KEY set for that. Each answer has three circles that are a little larger than the last.
"""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CENTRES = [(0.25, 0.25), (0.75, 0.25), (0.25, 0.75)]
BYTES_PER_TOKEN = 4


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(body := self.rfile.read(int(self.headers["Content-Length"])))
        radius = min(0.125 + len(request["messages"]) // 2 * 0.0625, 0.25)
        answer = json.dumps({"circles": [[x, y, radius] for x, y in CENTRES]})
        reply = {
            "model": request["model"],
            "choices": [{"message": {"role": "assistant", "content": answer}}],
            "usage": {
                "prompt_tokens": len(body) // BYTES_PER_TOKEN,
                "completion_tokens": len(answer) // BYTES_PER_TOKEN,
            },
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    provider = {
        "OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1",
        "OPENAI_API_KEY": "no-key-is-needed",
    }
    sys.exit(subprocess.run(sys.argv[1:], env=os.environ | provider).returncode)

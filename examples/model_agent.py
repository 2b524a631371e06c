"""An agent for circle-packing that asks a model for each answer, in the standard library alone.

    scoreledger run circle-packing --local --model openai/MODEL \\
        --command "python3 examples/model_agent.py"

Like OpenAI's own SDK, it reads OPENAI_BASE_URL and OPENAI_API_KEY, so its calls pass the gateway.
"""

import json
import os
import urllib.request
from pathlib import Path
from typing import Any

TURNS = 3


def post(url: str, body: bytes, headers: dict[str, str]) -> Any:
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as answer:
        return json.load(answer)


def ask(messages: list[dict[str, str]]) -> Any:
    model = os.environ["SCORELEDGER_MODEL"].removeprefix("openai/")
    reply = post(
        f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
        json.dumps({"model": model, "messages": messages}).encode(),
        {
            "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}",
            "Content-Type": "application/json",
        },
    )
    return reply["choices"][0]["message"]["content"]


def main() -> None:
    instruction = Path(os.environ["SCORELEDGER_TASK_DIR"], "instruction.md").read_text()
    messages = [{"role": "user", "content": f"{instruction}\nReply with the JSON alone."}]
    for _ in range(TURNS):
        answer = ask(messages)
        verdict = post(f"{os.environ['JUDGE_URL']}/submit", answer.encode(), {})
        messages.append({"role": "assistant", "content": answer})
        messages.append({"role": "user", "content": f"{json.dumps(verdict)}\nTry to do better."})


if __name__ == "__main__":
    main()

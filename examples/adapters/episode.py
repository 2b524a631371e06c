"""What an adapter's program learns from its episode, and asks of it. It needs no package."""

import importlib.metadata
import json
import os
import sys
import urllib.request
from pathlib import Path
from typing import Any, NoReturn

ROOT = Path(__file__).resolve().parents[2]  # from where `examples.adapters` is imported
PROVIDER_FAILED = 75
COULD_NOT_START = 126  # so that a wrong set-up is not scored as the method's failure


def leave(problem: str, code: int = COULD_NOT_START) -> NoReturn:
    print(f"error: {problem}", file=sys.stderr)
    sys.exit(code)


def require_package(name: str, pin: str) -> None:
    try:
        found = importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        found = "none"
    if found != pin:
        leave(f"this adapter needs {name} {pin}, and {sys.executable} has {found}: install {pin}")


def require_settings() -> None:
    if not (os.environ.get("JUDGE_URL") and os.environ.get("SCORELEDGER_FEEDBACK")):
        leave("there is no judge to ask: use `scoreledger run`, on a task that takes submissions")
    if not os.environ.get("SCORELEDGER_MODEL"):
        leave("no model is named: give --model")
    if not os.environ.get("OPENAI_API_KEY"):
        leave("$OPENAI_API_KEY is not set: set it, to any value for a server that needs none")


def model() -> str:
    return os.environ["SCORELEDGER_MODEL"].removeprefix("openai/")


def work_folder() -> Path:
    return Path(os.environ["SCORELEDGER_WORK_DIR"])


def instruction() -> str:
    return Path(os.environ["SCORELEDGER_TASK_DIR"], "instruction.md").read_text()


def task_files() -> Path:
    """The folder that stands for the task's /app. In a sandbox, it is that folder."""
    copied = Path(os.environ["SCORELEDGER_TASK_DIR"], "environment")
    return copied if copied.is_dir() else work_folder()


def ask(route: str, body: object = None) -> dict[str, Any]:
    """With a body, it posts."""
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(os.environ["JUDGE_URL"] + route, data) as response:
        answer: dict[str, Any] = json.load(response)
    return answer


def budget_is_over() -> bool:
    return ask("/status")["remaining"] == 0 or ask("/usage")["exhausted"] is not None

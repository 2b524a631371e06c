"""Writes the agent's events to a file among its logs, and then to the lab's log.

| Type | Its `data` |
|---|---|
| `agent.start` | The model, settings, system prompt and instruction |
| `agent.resume` | Nothing |
| `llm.start` | The size of the request |
| `llm.end` | `message`, `usage`, `model`, any `fault`, and the count and timing of `chunks` |
| `llm.error` | `kind` (`idle`, `provider`, `context`, `refused`, `stopped`), `error`, `chunks` |
| `tool.start` | `name`, `arguments` |
| `tool.end` | `output`, `failed` |
| `agent.message` | A reminder |
| `context.cut` | What was dropped |
| `verification.rerun` | The command |
| `verification.failed` | `missing`, `reasons` |
| `verification.passed` | `checked` |
| `agent.end` | `status`: `success`, `out_of_steps`, `error` or `stopped` |

`usage` is LiteLLM's estimate if the provider sent none. Every snapshot holds the file of events, so
a resume knows which commands came after the snapshot, and runs them again. It never asks again for
a logged reply.
"""

import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from scoreledger.foreign_json import parse, valid_text
from scoreledger.ledger.traces import RUNTIME_FILE
from scoreledger.runner.agents.steady.conversation import Conversation, Event
from scoreledger.runner.agents.steady.options import NAME
from scoreledger.runner.agents.steady.runner_client import RunnerClient

_POST_BYTES = 2**20


class Resumption(NamedTuple):
    is_fork: bool  # its events came with a snapshot, from another episode
    since_snapshot: list[Event]  # logged, but not yet reflected in the restored files


class Journal:
    def __init__(self, logs: Path, runner: RunnerClient | None) -> None:
        self.conversation = Conversation()
        self.events: list[Event] = []
        self.loaded = 0  # how many of them came from before this process
        self.runs_opened = 0
        self._file = logs / RUNTIME_FILE
        self.runner = runner  # None under plain Harbor
        self._posted = 0
        self._clock = (0.0, time.monotonic())

    @property
    def t(self) -> float:
        return self._clock[0] + time.monotonic() - self._clock[1]

    def of_this_run(self) -> list[Event]:
        return [event for event in self.events if event.run_id == self.conversation.run_id]

    async def load(self, run_id: str, instruction: str) -> Resumption:
        """Takes that run's instruction from the caller, since the log's copy may be masked."""
        if self.events or self.runner is None:
            return Resumption(False, [])
        logged = list(_steady_events(await self.runner.events()))
        saved = list(_steady_events(self._read_file()))
        last_logged = max((event.event_id for event in logged), default=-1)
        last_saved = max((event.event_id for event in saved), default=-1)
        self._posted = len(logged)
        for event in logged + [event for event in saved if event.event_id > last_logged]:
            if (event.event_type, event.run_id) == ("agent.start", run_id):
                event.data["instruction"] = instruction
            self._add(event)
        self.loaded = len(self.events)
        since_snapshot = [event for event in logged if event.event_id > last_saved]
        return Resumption(bool(saved and not logged), since_snapshot)

    def open_run(self, run_id: str) -> None:
        """Harbor gives each step a folder of logs of its own."""
        self._run_id = run_id
        self.runs_opened += 1
        earlier = [event for event in self.events if event.run_id == run_id]
        self._clock = (earlier[-1].t if earlier else 0.0, time.monotonic())
        header = msgspec.json.encode({"record_type": "harness", "harness": NAME})
        write_log(self._file, b"".join([header, b"\n", *map(_line, earlier)]))

    def record(self, kind: str, /, **data: Any) -> None:
        number = self.events[-1].event_id + 1 if self.events else 0
        steps = 0 if kind == "agent.start" else self.conversation.steps
        # Through JSON, so that it reads the same now as after a resume.
        plain = parse(valid_text(json.dumps(data, ensure_ascii=False, default=str)))
        t = round(self.t, 3)
        event = Event(kind, number, self._run_id, steps, time.time(), t, "steady", plain)
        with suppress(OSError):  # the sandbox may have done away with it
            descriptor = os.open(
                self._file, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
            )
            with open(descriptor, "wb") as file:
                file.write(_line(event))
        self._add(event)

    async def flush(self) -> None:
        while self.runner and self._posted < len(self.events):
            lines, count = b"", 0
            for event in self.events[self._posted :]:
                if len(lines) > _POST_BYTES:
                    break
                lines, count = lines + _line(event), count + 1
            # Counted first: if this is cancelled, the runner takes what is missing from the file.
            self._posted += count
            await self.runner.add_events(lines)

    def _add(self, event: Event) -> None:
        self.events.append(event)
        self.conversation.apply(event)

    def _read_file(self) -> Iterator[object]:
        if self._file.is_file() and not self._file.is_symlink():
            for line in self._file.read_bytes().splitlines():
                with suppress(ValueError):  # a snapshot may have cut the last one short
                    yield msgspec.json.decode(line)


def write_log(path: Path, content: bytes) -> None:
    """Docker shares this folder with the sandbox, which may have left a link there."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}")
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:
            file.write(content)
        draft.replace(path)


def _line(event: Event) -> bytes:
    return msgspec.json.encode(event) + b"\n"


def _steady_events(records: Iterable[object]) -> Iterator[Event]:
    for record in records:
        with suppress(msgspec.ValidationError):
            yield msgspec.convert(record, Event)

"""An agent's own events, from its agent-runtime.jsonl."""

from collections.abc import Iterator
from typing import Any

from scoreledger.ledger.traces import TraceEntry
from scoreledger.runner.foreign_json import as_count, as_name, as_time, parse
from scoreledger.runner.traces.files import Files
from scoreledger.runner.traces.unreadable import unreadable

MAX_LINE_CHARS = 64 * 2**20


def runtime_entries(files: Files, name: str) -> Iterator[TraceEntry]:
    label, number = files.label(name), 0
    with files.open_text(name) as file:
        while rest := (line := file.readline(MAX_LINE_CHARS)):
            number += 1
            while len(rest) == MAX_LINE_CHARS and not rest.endswith("\n"):
                rest = file.readline(MAX_LINE_CHARS)
            # A file that was appended to may have a byte-order mark on any line.
            if text := files.mask.over_text(line).strip().removeprefix("\ufeff"):
                yield _entry(text, label, number)


def _entry(text: str, file: str, line: int) -> TraceEntry:
    try:
        record = parse(text)
    except ValueError as error:
        return unreadable(file, line, text, str(error))
    if not isinstance(record, dict):
        return TraceEntry("unknown", file, line, data=record)
    if (kind := as_name(record.get("event_type"))) is None:
        kind = "harness" if record.get("record_type") == "harness" else "unknown"
        return TraceEntry(kind, file, line, data=record)
    return event_entry(kind, record, file, line)


def event_entry(
    kind: str, record: dict[str, Any], file: str | None, line: int | None
) -> TraceEntry:
    if kind.startswith("trial."):
        kind = f"agent.{kind}"  # only Harbor and the verifier speak for the trial
    time, step = as_time(record.get("timestamp")), as_count(record.get("iteration"))
    taken = {"event_type": kind, "timestamp": time, "iteration": step}
    extra = {
        key: value
        for key, value in record.items()
        if key != "data" and (key not in taken or taken[key] != value)
    }
    return TraceEntry(kind, file, line, time, step, record.get("data"), extra or None)

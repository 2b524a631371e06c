"""An agent's own events as trace entries, from a POST or from its agent-runtime.jsonl."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from scoreledger.files import decode_text
from scoreledger.ledger.traces import MAX_BATCH_BYTES, TraceEntry
from scoreledger.runner.foreign_json import as_count, as_name, as_time, parse
from scoreledger.runner.traces.files import TrialFiles

KEPT_CHARS = 64 * 2**10  # of what cannot be read
MAX_LINE_CHARS = 64 * 2**20
MAX_POST_BYTES = 4 * 2**20
_MAX_POST_EVENTS = 10_000


def read_events(body: bytes) -> list[TraceEntry]:
    """One event, a list of them, or one a line. Raises ValueError."""
    text = decode_text(body, "replace")
    try:
        whole = parse(text)
        records = whole if isinstance(whole, list) else [whole]
    except ValueError:
        lines = filter(str.strip, text.split("\n"))
        records = list(map(parse, islice(lines, _MAX_POST_EVENTS + 1)))
    if len(records) > _MAX_POST_EVENTS:
        raise ValueError(f"there are over {_MAX_POST_EVENTS:,}")
    entries = []
    for number, record in enumerate(records):
        if not (isinstance(record, dict) and (kind := as_name(record.get("event_type")))):
            raise ValueError(f"number {number} has no event_type")
        entries.append(_event_entry(kind, record, None, None))
    if len(msgspec.json.encode(entries)) > MAX_BATCH_BYTES:
        raise ValueError("they are too large")
    return entries


def as_event(entry: TraceEntry) -> dict[str, Any]:
    """As it was posted."""
    known = {"event_type": entry.type, "timestamp": entry.time, "iteration": entry.step}
    return known | {"data": entry.data} | (entry.extra or {})


def runtime_entries(files: TrialFiles, name: str) -> Iterator[TraceEntry]:
    label, number = files.label(name), 0
    with files.open_text(name) as file:
        while rest := (line := file.readline(MAX_LINE_CHARS)):
            number += 1
            while len(rest) == MAX_LINE_CHARS and not rest.endswith("\n"):
                rest = file.readline(MAX_LINE_CHARS)
            # A file that was appended to may have a byte-order mark on any line.
            if text := files.mask.over_text(line).strip().removeprefix("\ufeff"):
                yield _line_entry(text, label, number)


def unreadable(file: str | None, line: int | None, text: str, why: str) -> TraceEntry:
    """The entry that stands in a trace for what could not be read."""
    return TraceEntry(
        "unreadable", file, line, data={"text": text[:KEPT_CHARS]}, extra={"why": why}
    )


def _line_entry(text: str, file: str, line: int) -> TraceEntry:
    try:
        record = parse(text)
    except ValueError as error:
        return unreadable(file, line, text, str(error))
    if not isinstance(record, dict):
        return TraceEntry("unknown", file, line, data=record)
    if (kind := as_name(record.get("event_type"))) is None:
        kind = "harness" if record.get("record_type") == "harness" else "unknown"
        return TraceEntry(kind, file, line, data=record)
    return _event_entry(kind, record, file, line)


def _event_entry(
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

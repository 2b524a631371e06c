"""Events as an agent posts them, and reads them back."""

from itertools import islice
from typing import Any

import msgspec

from scoreledger.ledger.traces import MAX_BATCH_BYTES, TraceEntry
from scoreledger.runner.foreign_json import as_name, parse
from scoreledger.runner.traces.runtime import event_entry

MAX_POST_BYTES = 4 * 2**20
MAX_POST_EVENTS = 10_000


def read_events(body: bytes) -> list[TraceEntry]:
    """One event, a list of them, or one a line. Raises ValueError."""
    text = body.decode("utf-8-sig", errors="replace")
    try:
        whole = parse(text)
        records = whole if isinstance(whole, list) else [whole]
    except ValueError:
        lines = filter(str.strip, text.split("\n"))
        records = list(map(parse, islice(lines, MAX_POST_EVENTS + 1)))
    if len(records) > MAX_POST_EVENTS:
        raise ValueError(f"there are over {MAX_POST_EVENTS:,}")
    entries = []
    for number, record in enumerate(records):
        if not (isinstance(record, dict) and (kind := as_name(record.get("event_type")))):
            raise ValueError(f"number {number} has no event_type")
        entries.append(event_entry(kind, record, None, None))
    if len(msgspec.json.encode(entries)) > MAX_BATCH_BYTES:
        raise ValueError("they are too large")
    return entries


def as_event(entry: TraceEntry) -> dict[str, Any]:
    """As it was posted."""
    known = {"event_type": entry.type, "timestamp": entry.time, "iteration": entry.step}
    return known | {"data": entry.data} | (entry.extra or {})

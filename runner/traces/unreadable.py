"""The entry that stands in a trace for what could not be read."""

from scoreledger.ledger.traces import TraceEntry

KEPT_CHARS = 64 * 2**10  # of what cannot be read


def unreadable(file: str | None, line: int | None, text: str, why: str) -> TraceEntry:
    return TraceEntry(
        "unreadable", file, line, data={"text": text[:KEPT_CHARS]}, extra={"why": why}
    )

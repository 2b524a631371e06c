"""An agent's conversation, from its trajectory in ATIF."""

from collections.abc import Iterator

from scoreledger.ledger.traces import TraceEntry
from scoreledger.runner.foreign_json import as_count, as_time, part
from scoreledger.runner.traces.files import Files
from scoreledger.runner.traces.unreadable import KEPT_CHARS, unreadable

_SOURCES = ("system", "user", "agent")


def trajectory_entries(files: Files, name: str) -> Iterator[TraceEntry]:
    label = files.label(name)
    try:
        whole = files.json(name)
    except ValueError as error:
        with files.open_text(name) as file:
            head = files.mask.over_text(file.read(2 * KEPT_CHARS))
        yield unreadable(label, 1, head, files.label(str(error)))
        return
    steps = whole.pop("steps") if isinstance(part(whole).get("steps"), list) else []
    yield TraceEntry("trajectory", label, data=whole)
    for step in steps:
        fields = part(step)
        said = str(fields.get("source")).strip().lower()
        source = said if said in _SOURCES else "other"
        time, number = as_time(fields.get("timestamp")), as_count(fields.get("step_id"))
        yield TraceEntry(f"step.{source}", label, None, time, number, step)

"""The entries of a try's trace, from a trial's files or an agent's POST, and their batches."""

import codecs
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from scoreledger.files import decode_text
from scoreledger.foreign_json import as_count, as_name, as_time, parse, part
from scoreledger.judge.protocol import TraceBatch
from scoreledger.ledger.salted_payloads import Put
from scoreledger.ledger.traces import MAX_BATCH_BYTES, RUNTIME_FILE, Compactor, TraceEntry, pack
from scoreledger.runner.lab_session import Session
from scoreledger.runner.traces.files import TrialFiles
from scoreledger.runner.traces.result_exceptions import TrialException, exceptions_in, steps_of

_KEPT_CHARS = 64 * 2**10  # of what cannot be read
_BATCH_BYTES = 2 * 2**20
MAX_ENTRY_BYTES = MAX_BATCH_BYTES - 2 * _BATCH_BYTES
MAX_LINE_CHARS = 64 * 2**20
MAX_POST_BYTES = 4 * 2**20
_MAX_POST_EVENTS = 10_000

_CHUNK_BYTES = 2**20
# A terminal's, or Windows'; a lone \r starts no new line. Each run of \r is tried only once.
_LINE_END = re.compile(r"(?<!\r)\r+\n")
_SPEAKERS = ("system", "user", "agent")
_MAX_AGENT_LOGS = 200  # of one step
_AGENT_LOGS = ("*.txt", "*.log", "command-*/stdout.txt", "command-*/stderr.txt")

type _Reader = Callable[[TrialFiles, str], Iterator[TraceEntry]]


def trial_entries(files: TrialFiles) -> Iterator[TraceEntry]:
    result = files.object_or_empty("result.json")
    for folder in ("", *_step_folders(files, result)):
        for read, name in _sources(files, folder):
            try:
                if files.has(name):
                    yield from read(files, name)
            except OSError as error:
                yield unreadable_entry(files.label(name), None, "", error.strerror or "")
    for raised in exceptions_in(result):
        yield exception_entry(raised, "result.json")
    if url := as_name(part(result, "task_id").get("git_url")):
        yield TraceEntry("trial.source", "result.json", data=re.sub(r"//[^/]*@", "//", url))


def exception_entry(raised: TrialException, file: str | None) -> TraceEntry:
    known = {name: value for name, value in raised._asdict().items() if value is not None}
    return TraceEntry("trial.exception", file, data=known | {"phase": raised.phase})


def _step_folders(files: TrialFiles, result: dict[str, Any]) -> list[str]:
    """The steps' folders, in the order in which they ran."""
    order = {f"steps/{step.get('step_name')}/": n for n, step in enumerate(steps_of(result))}
    found = [f"steps/{path.name}/" for path in files.folder.glob("steps/*")]
    return sorted(found, key=lambda folder: (order.get(folder, len(order)), folder))


def _sources(files: TrialFiles, folder: str) -> Iterator[tuple[_Reader, str]]:
    """The files that make a trace, in its order, each with its reader."""
    yield _runtime_entries, f"{folder}agent/{RUNTIME_FILE}"
    yield _trajectory_entries, f"{folder}agent/trajectory.json"
    for name in files.matching(f"{folder}agent", "trajectory.cont-*.json"):
        yield _trajectory_entries, name
    for pattern in _AGENT_LOGS:
        for name in files.matching(f"{folder}agent", pattern)[-_MAX_AGENT_LOGS:]:
            yield partial(log_entries, head=0, tail=8 * 2**10), name
    yield _verifier_log, f"{folder}verifier/test-stdout.txt"
    yield _verifier_log, f"{folder}verifier/test-stderr.txt"
    yield _test_summary, f"{folder}verifier/ctrf.json"


def _runtime_entries(files: TrialFiles, name: str) -> Iterator[TraceEntry]:
    label, number = files.label(name), 0
    with files.open_text(name) as file:
        while rest := (line := file.readline(MAX_LINE_CHARS)):
            number += 1
            while len(rest) == MAX_LINE_CHARS and not rest.endswith("\n"):
                rest = file.readline(MAX_LINE_CHARS)
            # A file that was appended to may have a byte-order mark on any line.
            if text := files.mask.over_text(line).strip().removeprefix("\ufeff"):
                yield _line_entry(text, label, number)


def _line_entry(text: str, file: str, line: int) -> TraceEntry:
    try:
        record = parse(text)
    except ValueError as error:
        return unreadable_entry(file, line, text, str(error))
    if not isinstance(record, dict):
        return TraceEntry("unknown", file, line, data=record)
    if (kind := as_name(record.get("event_type"))) is None:
        kind = "harness" if record.get("record_type") == "harness" else "unknown"
        return TraceEntry(kind, file, line, data=record)
    return _event_entry(kind, record, file, line)


def _trajectory_entries(files: TrialFiles, name: str) -> Iterator[TraceEntry]:
    label = files.label(name)
    try:
        whole = files.json(name)
    except ValueError as error:
        with files.open_text(name) as file:
            head = files.mask.over_text(file.read(2 * _KEPT_CHARS))
        yield unreadable_entry(label, 1, head, files.label(str(error)))
        return
    steps = whole.pop("steps") if isinstance(part(whole).get("steps"), list) else []
    yield TraceEntry("trajectory", label, data=whole)
    yield from (step_entry(step, label) for step in steps)


def step_entry(step: object, file: str) -> TraceEntry:
    """The entry for one step of a trajectory."""
    fields = part(step)
    said = str(fields.get("source")).strip().lower()
    source = said if said in _SPEAKERS else "other"
    time, number = as_time(fields.get("timestamp")), as_count(fields.get("step_id"))
    return TraceEntry(f"step.{source}", file, None, time, number, step)


def log_entries(files: TrialFiles, name: str, *, head: int, tail: int) -> Iterator[TraceEntry]:
    """Keeps about `head` bytes from the start and `tail` from the end, in whole lines if it can."""

    def entry(line: int, data: bytes) -> TraceEntry:
        text = _LINE_END.sub("\n", data.removeprefix(codecs.BOM_UTF8).decode(errors="replace"))
        return TraceEntry("trial.log", files.label(name), line, data={"text": text})

    with (files.folder / name).open("rb") as file:
        descriptor = file.fileno()
        if (size := os.fstat(descriptor).st_size) <= head + tail:
            if size:
                yield entry(1, files.mask.read(descriptor, 0, size))
            return
        if head:
            start = files.mask.read(descriptor, 0, head)
            yield entry(1, start[: start.rfind(b"\n") + 1] or start)
        end = files.mask.read(descriptor, size - tail, tail)
        end = end[end.find(b"\n", 0, tail // 2) + 1 :]
        skipped = size - len(end)
        lines = sum(
            os.pread(descriptor, min(_CHUNK_BYTES, skipped - offset), offset).count(b"\n")
            for offset in range(0, skipped, _CHUNK_BYTES)
        )
        yield entry(lines + 1, end)


def _verifier_log(files: TrialFiles, name: str) -> Iterator[TraceEntry]:
    """Keeps an empty log too, since a missing one leaves a failure's cause undecided."""
    entries = list(log_entries(files, name, head=64 * 2**10, tail=64 * 2**10))
    yield from entries or [TraceEntry("trial.log", files.label(name), 1, data={"text": ""})]


def _test_summary(files: TrialFiles, name: str) -> Iterator[TraceEntry]:
    report = files.object_or_empty(name)
    if summary := part(report, "results", "summary") or part(report, "summary"):
        yield TraceEntry("trial.tests", files.label(name), data=summary)


def unreadable_entry(file: str | None, line: int | None, text: str, why: str) -> TraceEntry:
    """The entry that stands in a trace for what could not be read."""
    return TraceEntry(
        "unreadable", file, line, data={"text": text[:_KEPT_CHARS]}, extra={"why": why}
    )


def read_events(body: bytes) -> list[TraceEntry]:
    """Parses a POST: one event, a list of them, or one a line. Raises ValueError."""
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
    """The entry as the agent posted it."""
    known = {"event_type": entry.type, "timestamp": entry.time, "iteration": entry.step}
    return known | {"data": entry.data} | (entry.extra or {})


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


async def store_trace(
    session: Session, entries: Iterable[TraceEntry], first: int = 0
) -> tuple[TraceBatch, ...]:
    """Reads `entries` in a thread, and holds one batch in memory at a time. `first` is the number
    of the first entry in its try."""

    def store(put: Put) -> tuple[TraceBatch, ...]:
        batches = compact_batches(entries, first)
        return tuple((put(pack(batch)), len(batch)) for batch in batches)

    return await session.blobs.fill_from_thread(session.salt_key, store)


def compact_batches(entries: Iterable[TraceEntry], first: int = 0) -> Iterator[list[TraceEntry]]:
    compactor, batch, size = Compactor(), [], 0
    for n, whole in enumerate(entries, first):
        entry = compactor.rewrite(n, whole)
        if len(encoded := msgspec.json.encode(entry)) > MAX_ENTRY_BYTES:
            encoded = msgspec.json.encode(whole)[:_KEPT_CHARS]
            why = f"it is over {MAX_ENTRY_BYTES >> 20} MiB"
            compactor = Compactor()  # nothing may refer to what is left out
            cut = unreadable_entry(whole.file, whole.line, encoded.decode(errors="replace"), why)
            entry = compactor.rewrite(n, cut)
        batch.append(entry)
        if (size := size + len(encoded)) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch

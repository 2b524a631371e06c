"""Turns a trial's trajectory, logs and exceptions into the entries of its trace."""

import codecs
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from scoreledger.ledger.traces import RUNTIME_FILE, TraceEntry
from scoreledger.runner.foreign_json import as_count, as_time, part
from scoreledger.runner.traces.agent_events import KEPT_CHARS, runtime_entries, unreadable
from scoreledger.runner.traces.exceptions import TrialException, exceptions_in, steps_of
from scoreledger.runner.traces.files import TrialFiles

_CHUNK_BYTES = 2**20
# A terminal's, or Windows'; a lone \r starts no new line. Each run of \r is tried only once.
_LINE_END = re.compile(r"(?<!\r)\r+\n")
_SPEAKERS = ("system", "user", "agent")
_MOST_AGENT_LOGS = 200  # of one step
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
                yield unreadable(files.label(name), None, "", error.strerror or "")
    for raised in exceptions_in(result):
        yield exception_entry(raised, "result.json")


def exception_entry(raised: TrialException, file: str | None) -> TraceEntry:
    known = {name: value for name, value in raised._asdict().items() if value is not None}
    return TraceEntry("trial.exception", file, data=known | {"phase": raised.phase})


def _step_folders(files: TrialFiles, result: dict[str, Any]) -> list[str]:
    """In the order in which they ran."""
    order = {f"steps/{step.get('step_name')}/": n for n, step in enumerate(steps_of(result))}
    found = [f"steps/{path.name}/" for path in files.folder.glob("steps/*")]
    return sorted(found, key=lambda folder: (order.get(folder, len(order)), folder))


def _sources(files: TrialFiles, folder: str) -> Iterator[tuple[_Reader, str]]:
    """The files that make a trace, in its order, each with its reader."""
    yield runtime_entries, f"{folder}agent/{RUNTIME_FILE}"
    yield _trajectory_entries, f"{folder}agent/trajectory.json"
    for pattern in _AGENT_LOGS:
        for name in files.matching(f"{folder}agent", pattern)[-_MOST_AGENT_LOGS:]:
            yield partial(log_entries, head=0, tail=8 * 2**10), name
    yield _verifier_log, f"{folder}verifier/test-stdout.txt"
    yield _verifier_log, f"{folder}verifier/test-stderr.txt"
    yield _test_summary, f"{folder}verifier/ctrf.json"


def _trajectory_entries(files: TrialFiles, name: str) -> Iterator[TraceEntry]:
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
        source = said if said in _SPEAKERS else "other"
        time, number = as_time(fields.get("timestamp")), as_count(fields.get("step_id"))
        yield TraceEntry(f"step.{source}", label, None, time, number, step)


def log_entries(files: TrialFiles, name: str, *, head: int, tail: int) -> Iterator[TraceEntry]:
    """About `head` bytes from its start and `tail` from its end, cut between lines if it can be."""

    def entry(line: int, data: bytes) -> TraceEntry:
        text = _LINE_END.sub("\n", data.removeprefix(codecs.BOM_UTF8).decode(errors="replace"))
        return TraceEntry("trial.log", files.label(name), line, data={"text": text})

    with files.open(name) as file:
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
    """An empty one is kept too, since a missing log leaves a failure's cause undecided."""
    entries = list(log_entries(files, name, head=64 * 2**10, tail=64 * 2**10))
    yield from entries or [TraceEntry("trial.log", files.label(name), 1, data={"text": ""})]


def _test_summary(files: TrialFiles, name: str) -> Iterator[TraceEntry]:
    report = files.object_or_empty(name)
    if summary := part(report, "results", "summary") or part(report, "summary"):
        yield TraceEntry("trial.tests", files.label(name), data=summary)

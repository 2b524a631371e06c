"""Which of a trial's files make its trace, and in what order."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from scoreledger.ledger.repeats import RUNTIME_FILE
from scoreledger.ledger.traces import TraceEntry
from scoreledger.runner.foreign_json import part
from scoreledger.runner.harbor.results import Raised, exceptions_in, steps_of
from scoreledger.runner.traces.files import Files
from scoreledger.runner.traces.logs import log_entries
from scoreledger.runner.traces.runtime import runtime_entries
from scoreledger.runner.traces.trajectory import trajectory_entries
from scoreledger.runner.traces.unreadable import unreadable

_MOST_AGENT_LOGS = 200  # of one step
_AGENT_LOGS = ("*.txt", "*.log", "command-*/stdout.txt", "command-*/stderr.txt")

type _Reader = Callable[[Files, str], Iterator[TraceEntry]]

_agent_log = partial(log_entries, head=0, tail=8 * 2**10)


def trial_entries(files: Files) -> Iterator[TraceEntry]:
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


def exception_entry(raised: Raised, file: str | None) -> TraceEntry:
    known = {name: value for name, value in raised._asdict().items() if value is not None}
    return TraceEntry("trial.exception", file, data=known | {"phase": raised.phase})


def _step_folders(files: Files, result: dict[str, Any]) -> list[str]:
    """In the order in which they ran."""
    order = {f"steps/{step.get('step_name')}/": n for n, step in enumerate(steps_of(result))}
    found = [f"steps/{path.name}/" for path in files.folder.glob("steps/*")]
    return sorted(found, key=lambda folder: (order.get(folder, len(order)), folder))


def _sources(files: Files, folder: str) -> Iterator[tuple[_Reader, str]]:
    yield runtime_entries, f"{folder}agent/{RUNTIME_FILE}"
    yield trajectory_entries, f"{folder}agent/trajectory.json"
    for pattern in _AGENT_LOGS:
        for name in files.matching(f"{folder}agent", pattern)[-_MOST_AGENT_LOGS:]:
            yield _agent_log, name
    yield _verifier_log, f"{folder}verifier/test-stdout.txt"
    yield _verifier_log, f"{folder}verifier/test-stderr.txt"
    yield _test_summary, f"{folder}verifier/ctrf.json"


def _verifier_log(files: Files, name: str) -> Iterator[TraceEntry]:
    """An empty one is kept too, since a missing log leaves a failure's cause undecided."""
    entries = list(log_entries(files, name, head=64 * 2**10, tail=64 * 2**10))
    yield from entries or [TraceEntry("trial.log", files.label(name), 1, data={"text": ""})]


def _test_summary(files: Files, name: str) -> Iterator[TraceEntry]:
    report = files.object_or_empty(name)
    if summary := part(report, "results", "summary") or part(report, "summary"):
        yield TraceEntry("trial.tests", files.label(name), data=summary)

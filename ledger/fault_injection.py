"""Named moments between two durable steps, at which a crash test can hold a process still."""

import os
import time
from pathlib import Path
from typing import Literal

CommitPoint = Literal[
    "plan.logged",
    "episode.opened",
    "workspace.restored",
    "agent.started",
    "submission.received",
    "submission.logged",
    "submission.scored",
    "verdict.logged",
    "verdict.received",
    "usage.logged",
    "snapshot.stored",
    "snapshot.logged",
    "agent.exited",
    "ending.logged",
    "final.scored",
    "episode.sealed",
    "checkpoint.logged",
]
CallPoint = Literal["call.logged", "call.answered", "reply.received", "reply.logged"]
ImportPoint = Literal["import.logged"]
ReplayPoint = Literal["call.replayed"]
RedactPoint = Literal["redact.masked", "redact.logged"]
GcPoint = Literal[
    "gc.logged",
    "gc.marked",
    "gc.index.removed",
    "gc.block.written",
    "gc.block.replaced",
    "gc.log.written",
    "gc.log.ready",
    "gc.log.removed",
]

HOLD_VARIABLE = "SCORELEDGER_TEST_HOLDS"


def is_awaited(point: CommitPoint) -> bool:
    """For a state that the process usually skips, and brings about only for a test."""
    return (holds := os.environ.get(HOLD_VARIABLE)) is not None and Path(holds, point).exists()


def reached(
    point: CommitPoint | CallPoint | ImportPoint | ReplayPoint | RedactPoint | GcPoint,
) -> None:
    """If the test left a file named after this point, renames it and waits until that is gone."""
    if (holds := os.environ.get(HOLD_VARIABLE)) is None:
        return
    held = Path(holds, "held")
    try:
        Path(holds, point).rename(held)
    except FileNotFoundError:
        return
    while held.exists():
        time.sleep(0.005)

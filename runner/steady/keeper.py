"""Keeps the sandbox's files in step with the conversation, across a crash."""

import time

from scoreledger.ledger.secret_detection import find_secrets
from scoreledger.runner.steady import calls
from scoreledger.runner.steady.events import Event
from scoreledger.runner.steady.journal import Journal
from scoreledger.runner.steady.ledger import Ledger
from scoreledger.runner.steady.tools import Tools

_CHEAP_SNAPSHOT_SEC = 1.0
_REST_PER_SNAPSHOT = 4  # after one that is not cheap, in multiples of its cost


class Keeper:
    def __init__(self, journal: Journal, ledger: Ledger | None) -> None:
        self.digest: str | None = None  # of the files at the last snapshot
        self.half_done: str | None = None  # the label of a call that left its mark and no result
        self._journal = journal
        self._ledger = ledger
        self._due = 0.0

    async def snapshot(self, after: str = "") -> None:
        """`after` is a call's arguments. One that is masked on the log cannot be run from there."""
        if self._ledger and (time.monotonic() >= self._due or find_secrets(after.encode())):
            began = time.monotonic()
            self.digest = await self._ledger.snapshot()
            if (cost := time.monotonic() - began) > _CHEAP_SNAPSHOT_SEC:
                self._due = time.monotonic() + cost * _REST_PER_SNAPSHOT

    async def catch_up(
        self, since_snapshot: list[Event], tools: Tools, offered: list[type[calls.Call]]
    ) -> None:
        """Brings the snapshot's files up to the conversation. The logged results stand."""
        ended = {e.data["label"] for e in since_snapshot if e.event_type == "tool.end"}
        for label, start in self._starts().items():
            call = calls.read_call(start.data, offered) if label in ended else None
            if isinstance(call, calls.Call) and call.CHANGES_FILES:
                await tools.use(call, label)

    def note_interruption(self, since_snapshot: list[Event], label: str) -> None:
        """A snapshot in the middle of a command may hold some of what it did."""
        start = self._starts().get(label)
        if start and start not in since_snapshot and start.data["files_digest"] != self.digest:
            self.half_done = label

    def _starts(self) -> dict[str, Event]:
        """The first of each call, which a resume may have repeated."""
        starts: dict[str, Event] = {}
        for event in self._journal.of_this_run():
            if event.event_type == "tool.start":
                starts.setdefault(event.data["label"], event)
        return starts

"""A row of the table, and the tool that it is measured beside."""

import statistics
import sys
from pathlib import Path
from typing import NamedTuple

SCORELEDGER = Path(sys.executable).with_name("scoreledger")
HEADER = "| Work | scoreledger | Beside | Ratio | Target |\n|---|---:|---:|---:|---|"


class Peer(NamedTuple):
    venv: Path

    @property
    def python(self):
        return self.venv / "bin" / "python"

    @property
    def command(self):
        return self.venv / "bin" / "tide"


class Row(NamedTuple):
    work: str
    ours: float
    theirs: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None
    megabytes: float | None = None  # our peak

    def __str__(self):
        ratio, target = self.ours / self.theirs, ""
        if self.at_most:
            target = f"at most {self.at_most}: {'met' if ratio <= self.at_most else 'MISSED'}"
        elif self.at_least:
            target = f"at least {self.at_least}: {'met' if ratio >= self.at_least else 'MISSED'}"
        ours, theirs = map(self._with_unit, (self.ours, self.theirs))
        work = self.work if self.megabytes is None else f"{self.work} ({self.megabytes:,.0f} MB)"
        return f"| {work} | {ours} | {theirs} | {ratio:.2f} | {target} |"

    def _with_unit(self, value):
        return f"{value:,.0f} {self.unit}" if value >= 100 else f"{value:.3g} {self.unit}"


def in_turns(runs, *measures):
    """The median of each. Taking turns lets a busy moment slow them all."""
    samples = [[measure() for measure in measures] for _ in range(runs)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]

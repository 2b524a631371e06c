"""Prints a gate's verdicts with the results that they are about.

`--output` chooses the format by its suffix, unless you give `--format`.

- Markdown (`.md`): `compare` writes the verdict, the summary and the tasks that changed. `report`
  writes the verdicts and the score card, so add `--kind headline` for a pull request.
- JUnit (`.xml`): `compare` has a test for each task, which fails if B did worse and is skipped if
  it has no pair. `report` has one for each episode: an agent's failure is a failure, and any other
  is an error. Each verdict is a test too. If the gate passes, failed tests are marked as skipped,
  so that your CI agrees with the exit code.
- JSON and CSV: the summary of `compare` gains `gate` and `gate_reason`. `report` prints its
  verdicts to stderr.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scoreledger.cli.options import Format
from scoreledger.cli.render.output import as_markdown, say
from scoreledger.projections.gate import Gate
from scoreledger.text import printable


@contextmanager
def with_verdicts(gate: Gate | None, form: str, file: Path | None) -> Iterator[None]:
    """They come before Markdown and after a table. Otherwise they are for CI's log, on stderr."""
    verdicts = [] if gate is None else gate.verdicts
    if form == Format.MARKDOWN:
        for outcome, reason in verdicts:
            print(f"**{outcome.capitalize()}.** {as_markdown(reason)}\n")
    yield
    lines = [f"{outcome}: {reason}" for outcome, reason in verdicts]
    if form == Format.TABLE and lines:
        print("", *map(printable, lines), sep="\n")
    if form != Format.TABLE or file:
        for line in lines:
            say(line)

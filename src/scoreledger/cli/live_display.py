"""Progress in a terminal: a bar for each running episode, under the plain lines."""

from contextlib import suppress
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from scoreledger.cli.display import Lines, Running, title
from scoreledger.cli.text import counted, duration, number, printable
from scoreledger.judge import protocol as p

_MOST_ROWS = 12
_BAR_CELLS = 12


class Board(Lines):
    def __enter__(self) -> Self:
        console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._live = Live(
            console=console, get_renderable=self._render, transient=True, redirect_stdout=False
        )
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # the terminal may be gone
            self._live.stop()

    def improved(self, running: Running, verdict: p.Scored) -> None:
        """The episode's row shows it."""

    def _render(self) -> RenderableType:
        running = list(self.running.values())
        rows = Table.grid(padding=(0, 2))
        for _ in range(5):
            rows.add_column(no_wrap=True)
        for one in running[:_MOST_ROWS]:
            used, limit = one.clock(), one.spec.limits.time_sec
            rows.add_row(
                Text(printable(title(one.spec))),
                ProgressBar(limit, used, _BAR_CELLS),
                f"{duration(int(used))}/{duration(limit)}",
                counted(one.submissions, "eval"),
                Text(f"best {number(one.best)}", "bold"),
            )
        summary = f"{self.done:,} of {self.total:,} done, {len(running):,} running"
        return Group(rows, Text(summary, "dim"))

"""Progress in a terminal: a bar for each running episode, under the plain lines."""

from collections.abc import Callable
from contextlib import suppress
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from scoreledger.cli.render.progress import ProgressLines, RunningEpisode, title
from scoreledger.cli.sparkline import Climb
from scoreledger.judge import protocol as p
from scoreledger.ledger.spec import EpisodeSpec
from scoreledger.text import counted, duration, number, printable

_MOST_ROWS = 12
_BAR_CELLS = 12


class ProgressBars(ProgressLines):
    def __enter__(self) -> Self:
        self._climbs: dict[str, Climb] = {}
        console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._live = Live(
            console=console, get_renderable=self._render, transient=True, redirect_stdout=False
        )
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # the terminal may be gone
            self._live.stop()

    def improved(self, running: RunningEpisode, verdict: p.Scored) -> None:
        """The episode's row shows it."""
        running.untold_best = None
        self._climbs[running.spec.id].rise(verdict.t, verdict.best)

    def opened(self, opened: p.Opened, clock: Callable[[], float]) -> None:
        self._climbs[opened.spec.id] = climb = Climb()
        climb.rise(opened.standing.t, opened.standing.best)
        super().opened(opened, clock)

    def picture(self, spec: EpisodeSpec, used_sec: float) -> str:
        climb = self._climbs.pop(spec.id, Climb())
        return self._sparkline(climb, used_sec).strip() if climb.has_risen else ""

    def _sparkline(self, climb: Climb, used_sec: float) -> str:
        return climb.sparkline(used_sec, is_ascii=self._live.console.options.ascii_only)

    def _render(self) -> RenderableType:
        running = list(self.running.values())
        rows = Table.grid(padding=(0, 2))
        for _ in range(6):
            rows.add_column(no_wrap=True)
        for one in running[:_MOST_ROWS]:
            used, limit = one.clock(), one.spec.limits.time_sec
            rows.add_row(
                Text(printable(title(one.spec))),
                ProgressBar(limit, used, _BAR_CELLS),
                f"{duration(int(used))}/{duration(limit)}",
                counted(one.submissions, "eval"),
                Text(f"best {number(one.best)}", "bold"),
                Text(self._sparkline(self._climbs.get(one.spec.id, Climb()), used), "cyan"),
            )
        summary = f"{self.done:,} of {self.total:,} done, {len(running):,} running"
        return Group(rows, Text(summary, "dim"))

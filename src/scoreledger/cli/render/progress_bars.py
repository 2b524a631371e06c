"""Progress in a terminal: a bar and a sparkline for each running episode, under the plain lines."""

from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from scoreledger.cli.render.progress import ProgressLines, RunningEpisode, spend_of, title
from scoreledger.judge import protocol as p
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.text import counted, dollars, duration, number, printable

_MOST_ROWS = 12
_BAR_CELLS = 12
_SPARKLINE_CELLS = 12
_SPARKLINE_BARS = {False: "▁▂▃▄▅▆▇█", True: "_.-=*#"}  # by `is_ascii`


class BestScores:
    """An episode's best score over time."""

    def __init__(self) -> None:
        self._rises: list[tuple[float, float]] = []

    @property
    def has_risen(self) -> bool:
        return len(self._rises) > 1

    def rise(self, t: float, best: float | None) -> None:
        if best is not None:
            self._rises.append((t, best))

    def sparkline(self, used_sec: float, *, is_ascii: bool) -> str:
        """It spans the time until now, and the scores from the first to the best."""
        if not (rises := self._rises[:]):  # the display's thread reads while the runner adds
            return ""
        bars, end = _SPARKLINE_BARS[is_ascii], max(used_sec, rises[-1][0])
        low, high, cells = rises[0][1] / 2, rises[-1][1] / 2, ""  # halved, so as not to overflow
        for cell in range(1, _SPARKLINE_CELLS + 1):
            reached = bisect_right(rises, end * (cell / _SPARKLINE_CELLS), key=lambda rise: rise[0])
            share = (rises[reached - 1][1] / 2 - low) / (high - low) if high > low else 0
            cells += bars[round(share * (len(bars) - 1))] if reached else " "
        return cells


class ProgressBars(ProgressLines):
    def __enter__(self) -> Self:
        self._bests: dict[str, BestScores] = {}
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
        self._bests[running.spec.id].rise(verdict.t, verdict.best)

    def tell_usage(self, running: RunningEpisode) -> None:
        """The episode's row shows it."""

    def opened(self, opened: p.Opened, clock: Callable[[], float]) -> None:
        self._bests[opened.spec.id] = bests = BestScores()
        bests.rise(opened.standing.t, opened.standing.best)
        super().opened(opened, clock)

    def score_curve(self, spec: EpisodeSpec, used_sec: float) -> str:
        bests = self._bests.pop(spec.id, BestScores())
        return self._sparkline(bests, used_sec).strip() if bests.has_risen else ""

    def _sparkline(self, bests: BestScores, used_sec: float) -> str:
        return bests.sparkline(used_sec, is_ascii=self._live.console.options.ascii_only)

    def _render(self) -> RenderableType:
        running = list(self.running.values())
        rows = Table.grid(padding=(0, 2))
        for _ in range(7):
            rows.add_column(no_wrap=True)
        for one in running[:_MOST_ROWS]:
            used, limit = one.clock(), one.spec.limits.time_sec
            rows.add_row(
                Text(printable(title(one.spec))),
                ProgressBar(limit, used, _BAR_CELLS),
                f"{duration(int(used))}/{duration(limit)}",
                counted(one.submissions, "eval"),
                Text(f"best {number(one.best)}", "bold"),
                spend_of(one.usage) if one.usage.cost_usd is None else dollars(one.usage.cost_usd),
                Text(self._sparkline(self._bests.get(one.spec.id, BestScores()), used), "cyan"),
            )
        summary = f"{self.done:,} of {self.total:,} done, {len(running):,} running"
        if spent := spend_of(self.spent):
            summary += f"; {spent} so far"
        return Group(rows, Text(summary, "dim"))

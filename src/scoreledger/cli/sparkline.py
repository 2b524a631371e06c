"""How an episode's best score rose, in a few characters."""

from bisect import bisect_right

_CELLS = 12
_BARS = {False: "▁▂▃▄▅▆▇█", True: "_.-=*#"}  # by `is_ascii`


class Climb:
    def __init__(self) -> None:
        self._rises: list[tuple[float, float]] = []

    @property
    def has_risen(self) -> bool:
        return len(self._rises) > 1

    def rise(self, t: float, best: float | None) -> None:
        if best is not None:
            self._rises.append((t, best))

    def sparkline(self, used_sec: float, *, is_ascii: bool) -> str:
        """From the start until now, and from the first score to the best."""
        if not (rises := self._rises[:]):  # the display's thread reads while the runner adds
            return ""
        bars, end = _BARS[is_ascii], max(used_sec, rises[-1][0])
        low, high, cells = rises[0][1] / 2, rises[-1][1] / 2, ""  # halved, so as not to overflow
        for cell in range(1, _CELLS + 1):
            reached = bisect_right(rises, end * (cell / _CELLS), key=lambda rise: rise[0])
            share = (rises[reached - 1][1] / 2 - low) / (high - low) if high > low else 0
            cells += bars[round(share * (len(bars) - 1))] if reached else " "
        return cells

"""The judge's own reading of an episode's clock."""

from collections.abc import Callable

from scoreledger.judge.protocol import Claim


class EpochClock:
    """It moves only when the runner is heard from, so a dead runner's time is never charged.

    A runner's reading can push it forward, as after the judge's own restart, but never back.
    """

    def __init__(self, now: Callable[[], float], t: float, limit: float) -> None:
        self.t = t
        self._now = now
        self._limit = limit
        self._heard_at = now()
        self._has_stopped = False

    @property
    def silence(self) -> float:
        return self._now() - self._heard_at

    def go_on(self) -> None:
        self._has_stopped = False

    def hear(self, claim: Claim, *, agent_has_started: bool) -> None:
        self._has_stopped |= claim.clock_has_stopped
        now = self._now()
        elapsed = now - self._heard_at if agent_has_started and not self._has_stopped else 0.0
        self._heard_at = now
        self.t = max(self.t, min(round(max(self.t + elapsed, claim.t), 6), self._limit))

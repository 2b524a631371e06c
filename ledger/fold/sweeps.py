"""The fold of a sweep's chain: its plan, and whether it is over."""

from collections.abc import MutableMapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from scoreledger.ledger import events as ev
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.fold.episodes import Episode, Status
from scoreledger.ledger.fold.require import require


class Standing(NamedTuple):
    """How far an episode has come, under one sweep's plan."""

    status: Status
    status_if_not_live: Status
    is_sealed: bool
    is_settled: bool
    is_cancelled: bool


@dataclass(slots=True)
class Sweep:
    header: ev.SweepPlanned | None = None
    planned_at: float = 0.0
    specs: MutableMapping[str, EpisodeSpec] = field(default_factory=dict)
    last_plan_index: int | None = None  # in its chain
    withheld: int = 0  # how many more it plans, which a partial bundle does not show
    pause: ev.SweepPaused | None = None
    is_sealed: bool = False
    is_registered: bool = False
    detachment: ev.SweepDetached | None = None  # the latest
    detachments: int = 0
    is_detached: bool = False
    cap_usd: float | None = None
    spent_usd: float = 0.0  # by its episodes, under any plan
    standings: dict[Standing, int] = field(default_factory=dict)  # how many episodes have each

    @property
    def has_reached_cap(self) -> bool:
        return self.cap_usd is not None and round(self.spent_usd, 9) >= self.cap_usd

    @property
    def is_planned(self) -> bool:
        """Nothing runs until the whole plan is on the log."""
        return self.header is not None and len(self.specs) + self.withheld == self.header.episodes

    @property
    def is_format_1(self) -> bool:
        """Its plans have no labels, so every bundle shows them."""
        return self.plan.salt is None

    @property
    def is_imported(self) -> bool:
        return any(spec.evidence == "imported" for spec in islice(self.specs.values(), 1))

    @property
    def plan(self) -> ev.SweepPlanned:
        assert self.header is not None
        return self.header

    def tally(self, episode: Episode, change: int) -> None:
        standing = Standing(
            episode.shown_status(is_live=True),
            episode.shown_status(is_live=False),
            episode.is_sealed,
            episode.is_settled(self.plan.retry),
            episode.cancelled_at is not None,
        )
        self.standings[standing] = self.standings.get(standing, 0) + change
        if not self.standings[standing]:
            del self.standings[standing]

    def apply(self, event: ev.Event) -> None:
        require(not self.is_sealed, event, "a sealed sweep takes no more events")
        match event.body:
            case ev.SweepPlanned() as header:
                require(self.header is None, event, "a sweep is planned once")
                self.header, self.planned_at = header, event.time
            case ev.SweepEpisode(spec=spec):
                has_room = self.header and not self.is_planned and spec.id not in self.specs
                require(has_room, event, "a plan lists each of its episodes once")
                self.specs[spec.id], self.last_plan_index = spec, event.index
            case ev.SweepRegistered():
                require(self.is_planned, event, "a sweep is planned before it is registered")
                self.is_registered = True
            case ev.SweepCapped(cost_usd=cap):
                require(self.header, event, "a sweep begins with its plan")
                self.cap_usd = cap
            case ev.SweepPaused() as pause:
                require(self.header, event, "a sweep begins with its plan")
                self.pause, self.is_detached = pause, False
            case ev.SweepDetached() as detachment:
                require(self.is_planned, event, "a sweep is planned before it is detached")
                self.detachment, self.is_detached, self.pause = detachment, True, None
                self.detachments += 1
            case ev.SweepSealed():
                require(self.is_planned, event, "a sweep is planned before it is sealed")
                self.is_sealed, self.is_detached = True, False

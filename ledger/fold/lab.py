"""The fold of a whole log."""

from dataclasses import dataclass, field

from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.episodes import Episode
from scoreledger.ledger.fold.rules import require
from scoreledger.ledger.fold.sweeps import Sweep
from scoreledger.ledger.spec import EpisodeSpec


@dataclass(slots=True)
class LabState:
    sweeps: dict[str, Sweep] = field(default_factory=dict)
    episodes: dict[str, Episode] = field(default_factory=dict)
    specs: dict[str, EpisodeSpec] = field(default_factory=dict)  # each as it was first planned
    reanchored_at: list[float] = field(default_factory=list)

    def apply(self, event: ev.Event) -> None:
        kind, _, name = event.chain.partition(".")
        body = event.body
        if kind == "episode":
            require(name in self.specs, event, "an episode is planned before it runs")
            if isinstance(body, ev.EpisodeStarted):
                sweep = self.sweeps.get(body.sweep, Sweep())
                as_planned = sweep.is_planned and sweep.specs.get(name) == body.spec
                require(as_planned and sweep.plan.retry == body.retry, event, "not as planned")
            if isinstance(body, ev.EpisodeStarted | ev.EpisodeResumed):
                require(body.sweep in self.sweeps, event, "not as planned")
                self.sweeps[body.sweep].pause = None
            self.episodes[name].apply(event)
        elif kind == "sweep":
            self.sweeps.setdefault(name, Sweep()).apply(event)
            if isinstance(body, ev.SweepEpisode):
                self.specs.setdefault(body.spec.id, body.spec)
                self.episodes.setdefault(body.spec.id, Episode())
        elif isinstance(body, ev.CheckpointLogged) and body.reanchored:
            self.reanchored_at.append(event.time)

    def unsettled(self, sweep: Sweep) -> list[str]:
        """The episodes for which this sweep still has work."""
        if sweep.is_sealed:
            return []
        return [id_ for id_ in sweep.specs if not self.episodes[id_].is_settled(sweep.plan.retry)]

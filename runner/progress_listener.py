"""The calls by which a runner reports its progress, such as to a terminal."""

from collections.abc import Callable
from pathlib import Path

from scoreledger.judge import protocol as p
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.events import Usage


class Progress:
    """The base class, which ignores every call."""

    def opened(self, opened: p.Opened, clock: Callable[[], float]) -> None: ...

    def catching_up(self, spec: EpisodeSpec, calls: int) -> None: ...

    def scored(self, spec: EpisodeSpec, verdict: p.Scored) -> None: ...

    def used(self, spec: EpisodeSpec, usage: Usage) -> None:
        """The try's totals have risen."""

    def warned(self, spec: EpisodeSpec, text: str) -> None: ...

    def agent_failed(self, spec: EpisodeSpec, ending: p.Ending, logs: Path) -> None: ...

    def closed(self, spec: EpisodeSpec) -> None: ...

    def ended(self, spec: EpisodeSpec, outcome: p.Outcome, *, will_retry: bool) -> None: ...

    def skipped(self, spec: EpisodeSpec, outcome: p.Outcome) -> None: ...

    def busy(self, spec: EpisodeSpec) -> None: ...

    def cancelled(self, spec: EpisodeSpec) -> None: ...

"""Progress on stderr, as plain lines."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import astuple

from scoreledger.cli.render.output import say
from scoreledger.judge import protocol as p
from scoreledger.ledger.end_causes import REPLAY_FAILED, UNMETERED, UNPRICED
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.events import Usage
from scoreledger.ledger.fold.lookup import short
from scoreledger.runner.progress_listener import Progress
from scoreledger.text import counted, duration, number, spend

_BEST_EVERY_SEC = 1.0  # an agent may improve a thousand times a second
_USAGE_EVERY_SEC = 30.0
_ENDINGS = {
    "timeout": "its time ran out",
    "tokens": "its tokens ran out",
    "cost": "its dollars ran out",
    "budget_exhausted": "its tokens or dollars ran out",
    "agent_crash": "the agent failed",
    "environment": "the agent could not start, or its sandbox failed",
    "provider": "the model's provider failed or refused it",
    "verifier": "it could not be graded",
}


@dataclass
class RunningEpisode:
    spec: EpisodeSpec
    clock: Callable[[], float]
    submissions: int
    best: float | None
    usage: Usage = field(default_factory=Usage)
    usage_told_at: float = field(default_factory=time.monotonic)
    best_told_at: float = 0.0
    untold_best: p.Scored | None = None  # an improvement that came too soon after the last
    was_told_of_null: bool = False


class ProgressLines(Progress):
    """A line for each thing that happens to an episode, out of `total`."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.done = 0
        self.already_done = 0
        self.spent = Usage()  # since this command began
        self.running: dict[str, RunningEpisode] = {}

    def tell(self, spec: EpisodeSpec, news: str) -> None:
        say(f"{title(spec)}: {news}")

    def opened(self, opened: p.Opened, clock: Callable[[], float]) -> None:
        spec, at = opened.spec, opened.standing
        self.running[spec.id] = RunningEpisode(spec, clock, at.submissions, at.best, at.usage)
        news = f"started retry {opened.try_number}" if opened.try_number else "started"
        if opened.resumed or spec.fork:
            news = (
                f"{'resumed' if opened.resumed else 'forked'} at {duration(at.t)} with "
                f"{counted(at.submissions, 'submission')}, best {number(at.best)}"
            )
        self.tell(spec, news)

    def catching_up(self, spec: EpisodeSpec, calls: int) -> None:
        self.tell(spec, f"replaying {counted(calls, 'model call')} from the log, at no cost")

    def scored(self, spec: EpisodeSpec, verdict: p.Scored) -> None:
        if (running := self.running.get(spec.id)) is None or verdict.n < running.submissions:
            return
        if verdict.best != running.best:
            running.untold_best = verdict
        running.submissions, running.best = verdict.n + 1, verdict.best
        if running.untold_best:
            self.improved(running, running.untold_best)
        if verdict.score is None and not running.was_told_of_null:
            running.was_told_of_null = True
            where = f"`scoreledger log {short(spec.id)}` has more"
            self.tell(spec, f"submission {verdict.n} was {verdict.reason}; {where}")

    def improved(self, running: RunningEpisode, verdict: p.Scored) -> None:
        if time.monotonic() - running.best_told_at >= _BEST_EVERY_SEC:
            running.best_told_at, running.untold_best = time.monotonic(), None
            self.tell(running.spec, f"best {number(verdict.best)} at {duration(verdict.t)}")

    def used(self, spec: EpisodeSpec, usage: Usage) -> None:
        if running := self.running.get(spec.id):
            now, before, running.usage = astuple(usage), astuple(running.usage), usage
            added = (new and new - (old or 0) for new, old in zip(now, before, strict=True))
            self.spent += Usage(*added)
            self.tell_usage(running)

    def tell_usage(self, running: RunningEpisode) -> None:
        if time.monotonic() - running.usage_told_at >= _USAGE_EVERY_SEC:
            running.usage_told_at = time.monotonic()
            self.tell(running.spec, f"{spend_of(running.usage)} at {duration(running.clock())}")

    def warned(self, spec: EpisodeSpec, text: str) -> None:
        self.tell(spec, f"warning: {text}")

    def agent_failed(self, spec: EpisodeSpec, ending: p.Ending, logs: Path) -> None:
        # A program's output ends with its complaint, and an exception's text begins with it.
        lines = (ending.detail or "").split("\n")
        what, line = f"the agent exited with code {ending.exit_code}", lines[-1]
        if ending.exit_code is None:
            what, line = ending.exception_type or "the verifier", lines[0]
        if ending.exception_type in (UNMETERED, UNPRICED):
            what = "the gateway"
        elif spec.executor == "local" and ending.exit_code is None:
            what, line = "the agent's last output", lines[-1]
        said = f": {line[:200]}" if line else ""
        self.tell(spec, f"{what}{said} (logs: {logs})")

    def closed(self, spec: EpisodeSpec) -> None:
        self.running.pop(spec.id, None)

    def ended(self, spec: EpisodeSpec, outcome: p.Outcome, *, will_retry: bool) -> None:
        spent = outcome.cause == "budget_exhausted" and outcome.usage.spent(spec.limits)
        why = _ENDINGS.get(spent or outcome.cause)
        if outcome.category == "partial_restore":
            why = "it failed after it was restored in part, so it does not count"
        elif outcome.exception_type in (UNMETERED, UNPRICED):
            why = "a model call could not be metered, so its limit could not hold"
        elif outcome.exception_type == REPLAY_FAILED:
            why = "its replay did not get to that call"
        if will_retry:
            self.tell(spec, f"{why}; it will be tried again")
            return
        self.done += 1
        reward = "no reward" if outcome.reward is None else f"reward {number(outcome.reward)}"
        if outcome.reward is None and outcome.category is None:
            named = (f"{name} {number(value)}" for name, value in outcome.rewards.items())
            reward = ", ".join(named) or reward
        used = f"after {counted(outcome.submissions, 'submission')} in {duration(outcome.t)}"
        if spec.evidence == "reported":
            used = f"after {duration(outcome.t)}"
        parts = [reward, "(simulated)" if spec.evidence == "simulated" else used]
        news = " ".join(filter(None, [*parts, self.score_curve(spec, outcome.t)]))
        if spent_text := spend_of(outcome.usage, is_exact=outcome.own_tokens is not None):
            own = outcome.own_tokens
            news += f", {spent_text}" + ("" if own is None else f" (the agent counted {own:,})")
        self.tell(spec, news + (f"; {why}" if why else "") + self._count())

    def score_curve(self, spec: EpisodeSpec, used_sec: float) -> str:
        """How the best score of an episode that has ended rose, where that can be drawn."""
        return ""

    def skipped(self, spec: EpisodeSpec, outcome: p.Outcome) -> None:
        self.done += 1
        self.already_done += 1

    def busy(self, spec: EpisodeSpec) -> None:
        self.tell(spec, "another runner has it; waiting until that one exits or stops answering")

    def cancelled(self, spec: EpisodeSpec) -> None:
        self.done += 1
        self.tell(spec, "cancelled")

    def _count(self) -> str:
        return f" [{self.done}/{self.total}]" if self.total > 1 else ""


def title(spec: EpisodeSpec) -> str:
    step = f" ({spec.stream}:{spec.position})" if spec.stream else ""
    return f"{short(spec.id)} {spec.task}{step}"


def spend_of(usage: Usage, *, is_exact: bool = False) -> str:
    return spend(usage.n_total_tokens, usage.cost_usd, is_exact=is_exact)

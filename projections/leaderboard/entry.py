"""An entry as the rules see it, whether it was read from a log, a Harbor job or a plan."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from scoreledger.ledger.end_causes import Cause
from scoreledger.ledger.episode_spec import MAX_SECONDS, EpisodeSpec, RetryPolicy
from scoreledger.ledger.fold.lookup import short
from scoreledger.ledger.fold.sweep_membership import PLUGIN_EXECUTOR
from scoreledger.projections.leaderboard.rules_file import PinnedTask
from scoreledger.text import listed

type Verdict = Literal["pass", "fail", "unknown"]
type Setting = tuple[str, Any]  # a dotted key of Harbor's TrialConfig, and its value


class Problem(NamedTuple):
    """Why a rule fails, or cannot be decided."""

    result: Literal["fail", "unknown"]
    text: str
    episode: str | None = None


class RuleResult(NamedTuple):
    """A row of `leaderboard check`."""

    rule: str
    result: Verdict
    detail: str
    episodes: list[str]  # those that keep it from passing: ids, or a plain job's trials
    value: float | None = None  # of the row `score`


class EarlierTry(NamedTuple):
    cause: Cause
    is_harmless: bool  # the gateway saw its model fail, or its agent had done no work yet


class Flag(NamedTuple):
    id: str
    kind: str
    step: int | None
    is_dismissed: bool  # by its entrant


@dataclass(frozen=True, kw_only=True)
class Result:
    is_finished: bool
    first_token: str | None  # a hash of its first epoch's, which is random
    reward: float | None
    is_earned: bool  # false where its reward is none, or stands in for a valid grade
    lacks_primary: bool  # its verifier gave several rewards, and none that is the score
    used_sec: float
    tokens: int | None
    cost_usd: float | None
    usage_is_observed: bool
    has_other_calls: bool  # its agent counted more tokens than the gateway did
    models: Sequence[str]  # that were asked for, or that answered
    network: str | None
    has_transcript: bool
    is_reviewed: bool  # the rules for flags had its whole transcript
    is_disqualified: bool
    flags: Sequence[Flag]
    corrections: Sequence[str]  # in words
    earlier_tries: Sequence[EarlierTry]
    restarts: int  # by Harbor, which restarts a stopped trial


@dataclass(frozen=True, kw_only=True)
class Attempt:
    id: str  # its episode's, or in a plain job its trial's name
    spec: EpisodeSpec
    task: PinnedTask
    files_problem: Problem | None  # None where it has the pinned files
    settings: Sequence[Setting]
    why_settings_unknown: str | None = None  # `settings` may then lack some
    avoids_gateway: bool = False  # by its agent's settings
    has_own_prices: bool = False  # likewise
    result: Result | None = None  # None in a plan

    @property
    def time_sec(self) -> float:
        """The time that its agent was given, or the task's if Harbor set none."""
        spec, given = self.spec, self.spec.limits.time_sec
        if spec.evidence == "imported":  # a job has only an override, which is for each step
            given *= self.task.steps
        elif spec.executor == PLUGIN_EXECUTOR and given == MAX_SECONDS:
            given = 0.0
        settings = dict(self.settings)
        factor = settings.get("agent_timeout_multiplier") or settings.get("timeout_multiplier")
        return given or self.task.time_sec * (factor if isinstance(factor, int | float) else 1)


@dataclass(frozen=True, kw_only=True)
class Entry:
    attempts: list[Attempt]  # at the board's tasks
    keys: Sequence[str] = ()  # that have signed its log. The last is in force.
    sweeps: Collection[tuple[str, str]] = ()  # its lab's first key, with each of its sweeps
    other_episodes: int = 0  # that its lab planned at other tasks, or with another agent or budget
    unseen_episodes: int = 0  # those of them whose plans a bundle withholds
    left_out: list[Problem] = field(default_factory=list)  # attempts that are not in it
    unseen_retries: list[Problem] = field(default_factory=list)  # that another tool made
    retry: RetryPolicy | None = None  # of a plan

    @property
    def results(self) -> list[tuple[Attempt, Result]]:
        return [(one, one.result) for one in self.attempts if one.result]

    def contradicts(self, other: "Entry") -> bool:
        """Whether two logs of one lab tell differently how an episode began or ended."""
        theirs = {one.id: result for one, result in other.results if result.is_finished}
        return any(
            (ours.first_token, ours.reward) != (their.first_token, their.reward)
            for one, ours in self.results
            if ours.is_finished and (their := theirs.get(one.id))
        )


def decide(rule: str, problems: Iterable[Problem], if_it_passes: str) -> RuleResult:
    """One failure outweighs any doubts, which are then not listed."""
    problems = list(problems)
    worst = [one for one in problems if one.result == "fail"] or problems
    if not worst:
        return RuleResult(rule, "pass", if_it_passes, [])
    by_text: dict[str, dict[str, None]] = {}
    for problem in worst:
        episodes = by_text.setdefault(problem.text, {})
        episodes.update({problem.episode: None} if problem.episode else {})
    said = [
        f"{text} ({listed([_shown(id_) for id_ in episodes], 3)})" if episodes else text
        for text, episodes in by_text.items()
    ]
    deciding = list(dict.fromkeys(one.episode for one in worst if one.episode))
    return RuleResult(rule, worst[0].result, listed(said, 3, "; "), deciding)


def _shown(id_: str) -> str:
    return short(id_) if id_.isalnum() else id_

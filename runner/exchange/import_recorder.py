"""Matches an imported job with what the lab already holds, and has the judge log the rest.

- A moved or renamed copy of a job adds nothing. Nor does a job that the plugin recorded.
- A trial with no readable result is `interrupted`, and finishes in a later import.
- If a trial's rewards, exception or usage have changed, or Harbor replaced it, the new result
  supersedes the old. Importing an older copy does not undo that.
- A trial that has disappeared still counts.
- Another job with the same name is named after the folders above it, such as `new-prompt/run`.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import batched, chain, count, filterfalse
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from scoreledger.judge import protocol as p
from scoreledger.ledger.canonical_json import digest
from scoreledger.ledger.episode_spec import EpisodeSpec, Pacing, RetryPolicy
from scoreledger.ledger.events import AgentEnded, EpisodeImported, ImportedJob, SweepPlanned, Usage
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.sweep_membership import SweepGroup, job_key, job_key_of, sweep_groups
from scoreledger.runner.agents.from_settings import AgentRecord
from scoreledger.runner.exchange.foreign_job import ForeignJob, ForeignTrial
from scoreledger.runner.lab_session import Session
from scoreledger.runner.planning.log_plan import log_specs, store_agent
from scoreledger.runner.planning.plan import ID_CHARS
from scoreledger.runner.traces.entries import store_trace

type MatchStatus = Literal["new", "there", "changed", "interrupted"]
type _Series = tuple[str, str, str | None]  # a task, an agent and a model
type _Results = Counter[tuple[float | None, int | None]]

_IN_FLIGHT = 16
_TRACES_AT_ONCE = 2  # each may hold a long line in memory, several times over


@dataclass(frozen=True, slots=True)
class Match:
    """A trial, with the episode that it is or will become."""

    trial: ForeignTrial
    spec: EpisodeSpec
    source: EpisodeImported
    status: MatchStatus
    is_logged: bool


class Recorded(NamedTuple):
    name: str
    matches: list[Match]
    has_logged: bool = False
    by_plugin: bool = False  # so nothing was imported


class Recorder:
    """Has the judge log a job's plan, and those of its trials that the lab lacks."""

    def __init__(self, session: Session, state: LabState) -> None:
        self._session = session
        self._state = state
        self._matcher = TrialMatcher(state)
        self._jobs = _KnownJobs(state)
        self._reading = asyncio.Semaphore(_TRACES_AT_ONCE)
        self._unsealed = {
            id_: set(sweep.specs)
            for id_, sweep in state.sweeps.items()
            if sweep.is_planned and sweep.is_imported and not sweep.is_sealed
        }

    async def record(self, job: ForeignJob) -> Recorded:
        if not (matches := self._matcher.match(job, await self._store_agents(job.trials))):
            return Recorded(job.names[0], [])
        known = self._jobs.find_or_add(job, matches)
        if known.was_recorded(job):
            return Recorded(known.name, matches, by_plugin=True)
        facts = ImportedJob(
            key=known.key, is_whole=job.is_whole, planned=job.planned, agents=job.agents
        )
        due = [match for match in matches if not match.is_logged]
        has_changed = (job.is_whole and facts != known.facts) or known.recorded is not None
        is_superseded = any(match.spec.id in self._matcher.superseded for match in matches)
        if has_logged := bool(due or has_changed or is_superseded):
            sweep_id = await self._plan(known.name, facts, [match.spec for match in matches])
            known.facts, known.recorded = facts if job.is_whole else known.facts, None
            await self._log_trials(sweep_id, iter(due))
        # These include the job's earlier sweeps, from when some of its trials were running.
        for sweep_id, episodes in list(self._unsealed.items()):
            if episodes <= self._matcher.sealed:
                await self._session.judge.ask(p.Settle(sweep_id))
                del self._unsealed[sweep_id]
        return Recorded(known.name, matches, has_logged)

    async def record_retries(
        self, group: SweepGroup, trials: dict[str, ForeignTrial], replaced: set[str]
    ) -> tuple[str, dict[str, EpisodeSpec]]:
        """Adds trials, by their episodes' ids, to a job. Returns the plan that is now its latest.

        Each has the name of the trial that it replaces, if any, and so supersedes that one.
        """
        state = self._state
        kept = (id_ for id_ in group.current_episodes(state) if state.episodes[id_].imported)
        specs = {id_: state.specs[id_] for id_ in kept if id_ not in replaced}
        key, matches = job_key_of(state, state.sweeps[group.sweeps[-1]]), []
        refs = await self._store_agents([one for one in trials.values() if not one.spec.agent_ref])
        for id_, trial in trials.items():
            taken = {one.attempt for one in specs.values() if _series(one) == _series(trial.spec)}
            specs[id_] = replace(
                trial.spec,
                id=id_,
                attempt=next(filterfalse(taken.__contains__, count())),
                agent_ref=trial.spec.agent_ref or refs[trial.spec.agent_digest],
            )
            matches.append(Match(trial, specs[id_], replace(trial.source, job=key), "new", False))
        facts = ImportedJob(key=key or "", is_whole=False)
        name = state.sweeps[group.sweeps[-1]].plan.name
        sweep_id = await self._plan(name, facts, list(specs.values()))
        await self._log_trials(sweep_id, iter(matches))
        return sweep_id, specs

    async def _store_agents(self, trials: list[ForeignTrial]) -> dict[str, str]:
        configs = {trial.spec.agent_digest: trial.agent_config for trial in trials}
        return {
            agent: await store_agent(self._session, AgentRecord(config, "", [], []))
            for agent, config in configs.items()
        }

    async def _plan(self, name: str, facts: ImportedJob, specs: list[EpisodeSpec]) -> str:
        in_order = sorted(specs, key=lambda spec: spec.id)
        sweep_id = digest(msgspec.to_builtins([facts, in_order]))[:ID_CHARS]
        header = SweepPlanned(name, len(specs), RetryPolicy((), 0), Pacing(), facts)
        await log_specs(self._session, sweep_id, header, specs)
        self._unsealed[sweep_id] = {spec.id for spec in specs}
        return sweep_id

    async def _log_trials(self, sweep_id: str, waiting: Iterator[Match]) -> None:
        async def work() -> None:
            for match in waiting:
                for request in await self._requests(sweep_id, match):
                    await self._session.judge.ask(request)
                self._matcher.add(match)

        workers = [asyncio.create_task(work()) for _ in range(_IN_FLIGHT)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.wait(workers)

    async def _requests(self, sweep_id: str, match: Match) -> list[p.Import]:
        request = p.Import(sweep=sweep_id, episode=match.spec.id, source=match.source)
        if (result := match.trial.result) is None:
            return [replace(request, why_unreadable=match.trial.why_unreadable)]
        ending = result.ending
        if result.entries:
            async with self._reading:
                ending = replace(ending, trace=await store_trace(self._session, result.entries()))
        request = replace(
            request, t=result.seconds, usage=result.usage, was_verified=result.was_verified
        )
        *early, last = [
            replace(request, first_point=number * p.POINTS_PER_EVENT, points=points)
            for number, points in enumerate(batched(result.points(), p.POINTS_PER_EVENT))
        ] or [request]
        return [*early, replace(last, ending=ending)]


class TrialMatcher:
    """Decides which episode each trial is: one of the lab's, one just added, or a new one."""

    def __init__(self, state: LabState) -> None:
        self._specs = {id_: one for id_, one in state.specs.items() if one.evidence == "imported"}
        episodes = {id_: state.episodes[id_] for id_ in self._specs}
        self._started = {id_ for id_, episode in episodes.items() if episode.tries}
        self.sealed = {id_ for id_, episode in episodes.items() if episode.is_sealed}
        self._sources: dict[str, EpisodeImported] = {}
        self._by_trial_id: dict[tuple[str | None, str], str] = {}
        self._by_job: defaultdict[str | None, set[str]] = defaultdict(set)
        self._current: dict[tuple[str | None, str], str] = {}  # by job and trial: the latest id
        self.superseded = {id_ for group in sweep_groups(state) for id_ in group.superseded}
        for id_, episode in episodes.items():
            if episode.imported:
                self._index(id_, episode.imported)

    def add(self, match: Match) -> None:
        self._specs[id_ := match.spec.id] = match.spec
        self._index(id_, match.source)
        if match.source.has_result:
            self._started.add(id_)
            self.sealed.add(id_)

    def match(self, job: ForeignJob, agent_refs: dict[str, str]) -> list[Match]:
        """`agent_refs` are by `agent_digest`. A trial that the job holds twice comes once."""
        assigned = self._assign_ids(job)
        specs = {
            id_: replace(trial.spec, id=id_, agent_ref=agent_refs[trial.spec.agent_digest])
            for id_, (trial, _) in assigned.items()
        }
        specs |= {id_: self._specs[id_] for id_ in self._started.intersection(specs)}
        if not job.numbers_attempts:
            self._number_attempts(specs, {key for _, key in assigned.values()})
        return [self._match(trial, specs[id_], key) for id_, (trial, key) in assigned.items()]

    def _index(self, episode_id: str, source: EpisodeImported) -> None:
        self._sources[episode_id] = source
        self._by_job[source.job].add(episode_id)
        if source.trial_id:
            self._by_trial_id.setdefault((source.trial_id, source.trial), episode_id)
        if source.has_result and episode_id not in self.superseded:
            self._current[source.job, source.trial] = episode_id

    def _assign_ids(self, job: ForeignJob) -> dict[str, tuple[ForeignTrial, str]]:
        """Each trial with its job's key, by its episode's id, in the order in which they began.

        An id comes from the job's key and the trial's name, which are there before its result is.
        Where another result has that id, the next variant of the key is tried: for the one
        trial if the job has an id, since Harbor then ran it again, and else for the whole job.
        """
        trials = sorted(job.trials, key=_start_order)
        assigned: dict[str, tuple[ForeignTrial, str]] = {}
        for group in [[trial] for trial in trials] if job.has_id else [trials]:
            variants = (job_key(job.key, number) for number in count())
            for variant in variants:
                if not any(self._is_taken(job, variant, trial) for trial in group):
                    break
            key = job_key(job.key) if job.has_id else variant
            for trial in group:
                id_, trial_id = self._id_of(variant, trial), trial.source.trial_id
                if id_ in assigned and trial_id not in (None, assigned[id_][0].source.trial_id):
                    id_ = digest([id_, trial_id])[:ID_CHARS]  # two trials of one name
                assigned.setdefault(self._version_of(id_, key, trial.source), (trial, key))
        return assigned

    def _version_of(self, first_id: str, key: str, new: EpisodeImported) -> str:
        """A changed result is another episode, which supersedes the first."""
        if not new.has_result:
            return self._current.get((key, new.trial), first_id)
        old = self._sources.get(first_id)
        if old and old.has_result and old.result_digest != new.result_digest:
            return digest([first_id, new.result_digest])[:ID_CHARS]
        return first_id

    def _id_of(self, variant: str, trial: ForeignTrial) -> str:
        source = trial.source
        known = self._by_trial_id.get((source.trial_id, source.trial))
        return known or digest([source.tool, variant, source.trial])[:ID_CHARS]

    def _is_taken(self, job: ForeignJob, variant: str, trial: ForeignTrial) -> bool:
        new, old = trial.source, self._sources.get(id_ := self._id_of(variant, trial))
        if not (old and old.has_result and new.has_result):
            return False
        if old.trial_id or new.trial_id:
            return old.trial_id != new.trial_id
        if old.started_at != new.started_at or _series(self._specs[id_]) != _series(trial.spec):
            return True
        return not job.has_id and old.result_digest != new.result_digest

    def _number_attempts(self, specs: dict[str, EpisodeSpec], job_keys: set[str]) -> None:
        """A trial keeps the number that it has, even if one that began earlier turns up later."""
        taken: defaultdict[_Series, set[int]] = defaultdict(set)
        unnumbered = dict.fromkeys(specs)
        siblings = set(specs).union(*(self._by_job[key] for key in job_keys))
        for id_ in siblings & self._specs.keys():
            old = self._specs[id_]
            if _series(old) == _series(specs.get(id_, old)):
                taken[_series(old)].add(old.attempt)
                if id_ in specs:
                    specs[id_] = replace(specs[id_], attempt=old.attempt)
                    del unnumbered[id_]
        free: dict[_Series, Iterator[int]] = {}
        for id_ in unnumbered:
            series = _series(specs[id_])
            numbers = free.setdefault(series, filterfalse(taken[series].__contains__, count()))
            specs[id_] = replace(specs[id_], attempt=next(numbers))

    def _match(self, trial: ForeignTrial, spec: EpisodeSpec, key: str) -> Match:
        source, old = replace(trial.source, job=key), self._sources.get(spec.id)
        if old and spec.id in self.sealed:
            return Match(trial, spec, old, "there", is_logged=True)
        if source.has_result:
            is_changed = self._current.get((key, source.trial), spec.id) != spec.id
            return Match(trial, spec, source, "changed" if is_changed else "new", is_logged=False)
        is_logged = old is not None and self._specs[spec.id] == spec
        return Match(trial, spec, source, "interrupted", is_logged)


@dataclass
class _KnownJob:
    name: str  # as its plans are logged
    key: str
    episodes: set[str] = field(default_factory=set)
    facts: ImportedJob | None = None  # when it was last imported whole
    recorded: _Results | None = None  # where the Harbor plugin's record is the latest

    def was_recorded(self, job: ForeignJob) -> bool:
        """Whether the plugin has recorded these very results, so that nothing is to be imported."""
        results = (trial.result for trial in job.trials)
        found = Counter(
            _reward_and_tokens(one.ending, one.usage)
            for one in results
            if one and one.ending.cause != "cancelled"
        )
        return self.recorded is not None and (found == self.recorded or not job.is_whole)


class _KnownJobs:
    """The lab's sweeps that came from a job, by an import or through the Harbor plugin."""

    def __init__(self, state: LabState) -> None:
        self._jobs: list[_KnownJob] = []
        self._names = {sweep.plan.name for sweep in state.sweeps.values()}
        for group in sweep_groups(state):
            plans = [state.sweeps[id_] for id_ in group.sweeps]
            if (key := job_key_of(state, plans[-1])) is None:
                continue
            planned = {id_ for one in plans for id_ in one.specs}
            known = _KnownJob(plans[-1].plan.name, key, planned, group.job)
            if not plans[-1].is_imported:
                episodes = (state.episodes[id_] for id_ in group.current_episodes(state))
                tries = [episode.current for episode in episodes if episode.is_sealed]
                known.recorded = Counter(
                    _reward_and_tokens(one.ending, one.usage) for one in tries if one.ending
                )
            self._jobs.append(known)

    def find_or_add(self, job: ForeignJob, matches: list[Match]) -> _KnownJob:
        source, episodes = matches[0].source, {match.spec.id for match in matches}
        assert source.job is not None
        # All tide stores have one key, and so may other jobs that have no id.
        is_key_its_own = source.tool != "tide" and (job.has_id or not job.is_whole)
        for known in self._jobs:
            if (is_key_its_own and known.key == source.job) or known.episodes & episodes:
                break
        else:
            numbered = (f"{job.names[0]}-{number}" for number in count(2))
            name = next(one for one in chain(job.names, numbered) if one not in self._names)
            self._jobs.append(known := _KnownJob(name, source.job))
            self._names.add(name)
        known.episodes |= episodes
        return known


def _series(spec: EpisodeSpec) -> _Series:
    return spec.task, spec.agent, spec.model


def _start_order(trial: ForeignTrial) -> tuple[bool, float, str]:
    source = trial.source
    return not source.has_result, source.started_at or source.finished_at or 0.0, source.trial


def _reward_and_tokens(
    ending: p.Ending | AgentEnded, usage: Usage
) -> tuple[float | None, int | None]:
    """The plugin does not log a trial's name, so results are matched by their reward and tokens."""
    return ending.rewards.get("reward"), usage.n_total_tokens or None

"""Decides which of a lab's sweeps a job is, or under what name it becomes a new one."""

from collections import Counter
from dataclasses import dataclass, field

from scoreledger.judge.protocol import Ending
from scoreledger.ledger.events import AgentEnded, ImportedJob, Usage
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.sweep_groups import job_key_of, sweep_groups
from scoreledger.runner.importing.matching import Match
from scoreledger.runner.importing.trials import ForeignJob

type _Results = Counter[tuple[float | None, int | None]]


@dataclass
class KnownJob:
    name: str  # as its plans are logged
    key: str
    episodes: set[str] = field(default_factory=set)
    facts: ImportedJob | None = None  # when it was last imported whole
    recorded: _Results | None = None  # where the Harbor plugin's record is the latest

    def was_recorded(self, job: ForeignJob) -> bool:
        """Whether the plugin has recorded these very results, so that nothing is to be imported."""
        results = (trial.result for trial in job.trials)
        found = Counter(
            _gist(one.ending, one.usage)
            for one in results
            if one and one.ending.cause != "cancelled"
        )
        return self.recorded is not None and (found == self.recorded or not job.is_whole)


class KnownJobs:
    def __init__(self, state: LabState) -> None:
        self._jobs: list[KnownJob] = []
        self._names = {sweep.plan.name for sweep in state.sweeps.values()}
        for group in sweep_groups(state):
            plans = [state.sweeps[id_] for id_ in group.sweeps]
            if (key := job_key_of(state, plans[-1])) is None:
                continue
            planned = {id_ for one in plans for id_ in one.specs}
            known = KnownJob(plans[-1].plan.name, key, planned, group.job)
            if not plans[-1].is_imported:
                episodes = (state.episodes[id_] for id_ in group.current_episodes(state))
                tries = [episode.current for episode in episodes if episode.is_sealed]
                known.recorded = Counter(
                    _gist(one.ending, one.usage) for one in tries if one.ending
                )
            self._jobs.append(known)

    def find_or_add(self, job: ForeignJob, matches: list[Match]) -> KnownJob:
        source, episodes = matches[0].source, {match.spec.id for match in matches}
        assert source.job is not None
        # All tide stores have one key, and so may Harbor jobs that have no id.
        is_key_its_own = source.tool == "harbor" and (job.has_id or not job.is_whole)
        for known in self._jobs:
            if (is_key_its_own and known.key == source.job) or known.episodes & episodes:
                break
        else:
            numbered = (f"{job.names[0]}-{number}" for number in range(2, len(self._names) + 3))
            name = next(one for one in (*job.names, *numbered) if one not in self._names)
            self._jobs.append(known := KnownJob(name, source.job))
            self._names.add(name)
        known.episodes |= episodes
        return known


def _gist(ending: Ending | AgentEnded, usage: Usage) -> tuple[float | None, int | None]:
    """The plugin does not log a trial's name, so results are told by their reward and tokens."""
    return ending.rewards.get("reward"), usage.n_total_tokens or None

"""Plans made from the log alone: what is left of a sweep for a resume, and an episode's fork."""

import asyncio
import tempfile
from pathlib import Path

import msgspec

from scoreledger.errors import InputError
from scoreledger.ledger.episode_spec import EpisodeSpec, Limits, Place, RetryPolicy
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_snapshot, short
from scoreledger.ledger.fold.sweeps import Sweep
from scoreledger.ledger.fold.tries import LoggedSnapshot
from scoreledger.ledger.replay_state import Replay
from scoreledger.runner.agents.from_log import launcher_for_resume
from scoreledger.runner.agents.from_settings import AgentLauncher, AgentRecord
from scoreledger.runner.budget import Budget
from scoreledger.runner.episode.executor_interface import PlannedEpisode
from scoreledger.runner.executors.selection import ExecutorCache
from scoreledger.runner.planning.plan import Plan, limits_within, make_plan, with_id


class LogPlanner:
    """`scratch` takes the scripts that have to come back from the log."""

    def __init__(self, replay: Replay, scratch: Path, *, is_for_workers: bool = False) -> None:
        self._is_for_workers = is_for_workers
        self._replay = replay
        self._scratch = scratch
        self._agents: dict[str, tuple[AgentRecord, AgentLauncher]] = {}
        self._executors = ExecutorCache()

    async def remainder(self, sweep_id: str, left: list[str]) -> Plan:
        """The plan of a logged sweep, with only the episodes that are `left`."""
        sweep = self._replay.state.sweeps[sweep_id]
        if not sweep.is_planned:
            raise InputError("its plan was cut off before anything ran: run its command again")
        # The step before comes along, since how it ended decides whether the next may start.
        needed = {*left, *(sweep.specs[id_].predecessor for id_ in left)}
        episodes = [await self._episode(spec) for spec in sweep.specs.values() if spec.id in needed]
        return Plan(sweep_id, sweep.plan, episodes)

    async def fork(
        self, episode_id: str, at: int | None, budget: Budget, retry: RetryPolicy
    ) -> Plan:
        """The budget is the fork's total. A limit that it leaves out is the source's."""
        state = self._replay.state
        if state.specs[episode_id].evidence == "imported":
            raise InputError(
                f"episode {short(episode_id)} was imported, so it has no snapshot to go on from: "
                "run its task with `scoreledger run`"
            )
        taken = find_snapshot(state, episode_id, at)
        source = state.episodes[episode_id].current
        most_submissions = source.spec.rules.max_submissions if source.spec.rules else None
        limits = limits_within(budget, source.spec.limits, most_submissions)
        _check_budget_left(episode_id, taken, limits)
        place = Place(episode_id, taken.chain_index)
        spec = msgspec.structs.replace(source.spec, limits=limits, fork=place, key=None)
        pacing = state.sweeps[source.start.sweep].plan.pacing
        return make_plan("fork", [await self._episode(with_id(spec))], retry, pacing)

    async def _episode(self, spec: EpisodeSpec) -> PlannedEpisode:
        if self._is_for_workers:  # so this machine needs neither the agent nor its sandbox
            return PlannedEpisode(
                spec, self._executors.of(spec), AgentLauncher.of({}, self._scratch)
            )
        if spec.agent_ref not in self._agents:
            stored = await self._replay.blobs.get(spec.agent_ref)
            record = msgspec.json.decode(stored, type=AgentRecord)
            scratch = Path(tempfile.mkdtemp(dir=self._scratch))
            self._agents[spec.agent_ref] = record, launcher_for_resume(record, scratch)
        record, launcher = self._agents[spec.agent_ref]
        present = [file for file in record.files if Path(file.path).exists()]
        executor = self._executors.of(spec)
        await asyncio.to_thread(executor.check_machine, spec, launcher)
        return PlannedEpisode(spec, executor, launcher, present)


def episodes_left(state: LabState, sweep: Sweep, *, with_cancelled: bool) -> list[str]:
    """Those that a resume would run. An imported sweep has none, since nothing here can run it."""
    unsettled = [] if sweep.is_imported else state.unsettled(sweep)
    return [id_ for id_ in unsettled if with_cancelled or state.episodes[id_].cancelled_at is None]


def is_cut_off_import(state: LabState, sweep: Sweep) -> bool:
    """Whether its importer stopped early, and no later one has made up for that."""
    if not sweep.is_imported or sweep.is_sealed:
        return False
    episodes = map(state.episodes.__getitem__, sweep.specs)
    return any(
        not episode.is_sealed and (episode.imported is None or episode.imported.has_result)
        for episode in episodes
    )


def _check_budget_left(episode_id: str, taken: LoggedSnapshot, limits: Limits) -> None:
    submissions, usage = taken.submissions, taken.usage
    spent = usage.spent(limits)
    if taken.snapshot.t >= limits.time_sec:
        used, option = f"{taken.snapshot.t:g} s", "--budget"
    elif limits.submissions is not None and submissions >= limits.submissions:
        used, option = f"{submissions:,} submissions", "--max-evals, within the task's limit"
    elif spent == "tokens":
        used, option = f"{usage.n_total_tokens:,} tokens", "--max-tokens"
    elif spent == "cost":
        used, option = f"${usage.cost_usd:g}", "--max-cost"
    else:
        return
    raise InputError(
        f"snapshot {taken.snapshot.n} of {short(episode_id)} has used {used} already, and "
        f"a fork's budget is its total: give a larger {option}, or an earlier --at"
    )

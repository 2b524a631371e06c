"""Plans made from the log alone: what is left of a sweep for a resume, and an episode's fork."""

import asyncio
import dataclasses
import tempfile
from pathlib import Path

import msgspec

from scoreledger.errors import InputError
from scoreledger.ledger.episode_spec import EpisodeSpec, Limits, Place, RetryPolicy
from scoreledger.ledger.events import Usage
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_call, find_snapshot, short
from scoreledger.ledger.fold.sweeps import Sweep
from scoreledger.ledger.fold.tries import LoggedCall, LoggedSnapshot
from scoreledger.ledger.replay_state import Replay
from scoreledger.runner.agents.from_log import launcher_for_resume
from scoreledger.runner.agents.from_settings import Agent, AgentLauncher, AgentRecord
from scoreledger.runner.budget import Budget
from scoreledger.runner.episode.executor_interface import PlannedEpisode
from scoreledger.runner.executors.selection import ExecutorCache
from scoreledger.runner.gateway.prices import provider_of
from scoreledger.runner.planning.plan import Plan, check_name, limits_within, make_plan, with_id


@dataclasses.dataclass(frozen=True)
class ForkPoint:
    """Where a fork begins (by default the last snapshot), and its new model if it has one."""

    snapshot: int | None = None
    call: int | None = None
    model: str | None = None

    def __post_init__(self) -> None:
        if self.snapshot is not None and self.call is not None:
            raise InputError("a fork begins at a snapshot or at a call: give --at or --at-call")


class LogPlanner:
    """`scratch` receives the scripts that must be restored from the log."""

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
        self, episode_id: str, at: ForkPoint, budget: Budget, retry: RetryPolicy
    ) -> Plan:
        """The budget is the fork's total. A limit that it leaves out is the source's."""
        state = self._replay.state
        if state.specs[episode_id].evidence == "imported":
            raise InputError(
                f"episode {short(episode_id)} was imported, so it has no snapshot to fork: "
                "run its task with `scoreledger run`"
            )
        taken: LoggedCall | LoggedSnapshot
        if at.call is None:
            taken = find_snapshot(state, episode_id, at.snapshot)
            t, name, earlier = taken.snapshot.t, f"snapshot {taken.snapshot.n}", "--at"
        else:
            taken = find_call(state, episode_id, at.call)
            t, name, earlier = taken.t, f"call {at.call}", "--at-call"
        source = state.episodes[episode_id].current
        most_submissions = source.spec.rules.max_submissions if source.spec.rules else None
        limits = limits_within(budget, source.spec.limits, most_submissions)
        if used := _used_up(t, taken.submissions, taken.usage, limits):
            raise InputError(
                f"{name} of {short(episode_id)} has used {used[0]} already, and a fork's budget "
                f"is its total: give a larger {used[1]}, or an earlier {earlier}"
            )
        place = Place(episode_id, taken.chain_index)
        spec = msgspec.structs.replace(source.spec, limits=limits, fork=place, key=None)
        record = await self._with_model(spec, at)
        spec = with_id(msgspec.structs.replace(spec, model=at.model or spec.model))
        episode = await self._episode(spec, record)
        if record:
            agent = Agent(spec.agent, spec.model, spec.agent_digest, None, record, episode.launcher)
            episode = dataclasses.replace(episode, agent=agent)
        return make_plan("fork", [episode], retry, state.sweeps[source.start.sweep].plan.pacing)

    async def _with_model(self, spec: EpisodeSpec, at: ForkPoint) -> AgentRecord | None:
        """Returns the agent's record, changed if the fork has another model."""
        if at.model is None or at.model == spec.model:
            return None
        check_name(at.model, "a model")
        if at.call is not None and len({_api_family(one) for one in (at.model, spec.model)}) > 1:
            raise InputError(
                f"the logged replies are in the API of {spec.model}, and {at.model} speaks "
                "another: choose a model with the same API, or fork at a snapshot with --at"
            )
        record = await self._record(spec)
        return msgspec.structs.replace(record, config=record.config | {"model_name": at.model})

    async def _record(self, spec: EpisodeSpec) -> AgentRecord:
        return msgspec.json.decode(await self._replay.blobs.get(spec.agent_ref), type=AgentRecord)

    async def _episode(
        self, spec: EpisodeSpec, changed: AgentRecord | None = None
    ) -> PlannedEpisode:
        if self._is_for_workers:  # so this machine needs neither the agent nor its sandbox
            return PlannedEpisode(
                spec, self._executors.of(spec), AgentLauncher.of({}, self._scratch)
            )
        if changed or spec.agent_ref not in self._agents:
            record = changed or await self._record(spec)
            scratch = Path(tempfile.mkdtemp(dir=self._scratch))
            self._agents[spec.agent_ref] = record, launcher_for_resume(record, scratch)
        record, launcher = self._agents[spec.agent_ref]
        present = [file for file in record.files if Path(file.path).exists()]
        executor = self._executors.of(spec)
        await asyncio.to_thread(executor.check_machine, spec, launcher)
        return PlannedEpisode(spec, executor, launcher, present)


def episodes_left(state: LabState, sweep: Sweep, *, with_cancelled: bool) -> list[str]:
    """The episodes that a resume would run. An imported sweep has none."""
    unsettled = [] if sweep.is_imported else state.unsettled(sweep)
    return [id_ for id_ in unsettled if with_cancelled or state.episodes[id_].cancelled_at is None]


def is_cut_off_import(state: LabState, sweep: Sweep) -> bool:
    """Whether the sweep's import stopped early, and no later import has completed it."""
    if not sweep.is_imported or sweep.is_sealed:
        return False
    episodes = map(state.episodes.__getitem__, sweep.specs)
    return any(
        not episode.is_sealed and (episode.imported is None or episode.imported.has_result)
        for episode in episodes
    )


def _used_up(t: float, submissions: int, usage: Usage, limits: Limits) -> tuple[str, str] | None:
    """If the budget is already spent: how much was used, and the option that would raise it."""
    spent = usage.spent(limits)
    if t >= limits.time_sec:
        return f"{t:g} s", "--budget"
    if limits.submissions is not None and submissions >= limits.submissions:
        return f"{submissions:,} submissions", "--max-evals, within the task's limit"
    if spent == "tokens":
        return f"{usage.n_total_tokens:,} tokens", "--max-tokens"
    return (f"${usage.cost_usd:g}", "--max-cost") if spent else None


def _api_family(model: str | None) -> str:
    """Names the API that a model speaks. Any provider that is not listed speaks OpenAI's."""
    prefix, slash, _ = (model or "").partition("/")
    provider = prefix if slash else provider_of(prefix)
    return {"anthropic": "anthropic", "gemini": "gemini", "google": "gemini"}.get(
        provider or "", ""
    )

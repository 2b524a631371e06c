"""Reruns logged tries as episodes of a temporary lab, so that they run like any other episode."""

import asyncio
import dataclasses
import itertools
import re
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from scoreledger.api.replay.recordings import Recordings
from scoreledger.api.replay.transcript import ReplayedCalls
from scoreledger.api.scratch_folder import scratch_folder
from scoreledger.errors import InputError
from scoreledger.judge.audit.auditor import LACKS_FILES
from scoreledger.lab.folder import TemporaryLab
from scoreledger.ledger import events as ev
from scoreledger.ledger.end_causes import OUTAGES, lacks_primary
from scoreledger.ledger.episode_spec import Pacing, RetryPolicy
from scoreledger.ledger.fold.lookup import short
from scoreledger.ledger.fold.tries import Try
from scoreledger.ledger.recording import Recording, lineage
from scoreledger.ledger.replay_state import Replay
from scoreledger.ledger.trees.task_from_trees import TaskFiles
from scoreledger.projections.transcripts.messages import Transcripts
from scoreledger.runner.agents.from_settings import AgentRecord
from scoreledger.runner.episode.executor_interface import PlannedEpisode
from scoreledger.runner.episode.replay import Rerun
from scoreledger.runner.episode.start_or_resume import start_or_resume
from scoreledger.runner.epoch_lease import RestartError
from scoreledger.runner.executors.rerun import RerunExecutor
from scoreledger.runner.gateway.replay.matching import Expected, expected_calls
from scoreledger.runner.gateway.replay.player import Divergence, Player
from scoreledger.runner.harbor.protocol import CodeAccess
from scoreledger.runner.lab_session import Session, open_session, services_for
from scoreledger.runner.planning.log_plan import log_plan
from scoreledger.runner.planning.plan import make_plan, with_id
from scoreledger.runner.progress_listener import Progress
from scoreledger.runner.tasks.task import Task, load_task

NO_CALLS = "no model call of it was observed, so it cannot be replayed"
_LACKS_A_FILE = re.compile(r"\[Errno 2\]|No module named")  # of the agent's own process
_ONCE, _PACING = RetryPolicy((), 0), Pacing(snapshot_every_sec=10**9)


@dataclass(frozen=True)
class Replayed:
    """What came of one rerun."""

    reward: float | None
    rewards: dict[str, float]
    divergence: Divergence | None
    isolation: str
    missed_network: bool  # its verifier tried the one that it was denied
    episode_id: str  # in the scratch lab
    players: list[Player] = field(repr=False)

    @property
    def doubt(self) -> Divergence | None:
        return next(filter(None, (one.find_doubt() for one in self.players)), None)


@dataclass(frozen=True)
class Prepared:
    """A try that is ready to be run again, as often as needed."""

    recording: Recording
    expected: list[list[Expected]]  # for each segment
    episode: PlannedEpisode


def why_not_replayable(ended: Try) -> str | None:
    """Decides from the fold's state alone."""
    if not ended.has_calls:
        return NO_CALLS
    if ended.spec.executor != "harbor":
        return "it ran with no sandbox, so it cannot be replayed"
    if ended.ending and ended.ending.cause in OUTAGES:
        return f"by the judge's word its {ended.ending.cause} failed"
    return None


@asynccontextmanager
async def scratch_lab(
    log: Replay, recordings: Recordings, access: CodeAccess, transcripts: Transcripts | None = None
) -> AsyncIterator["ScratchLab"]:
    """`transcripts` gets that of each episode's latest replay."""
    async with scratch_folder() as folder, AsyncExitStack() as stack:
        yield ScratchLab(log, recordings, access, folder, stack, transcripts)


class ScratchLab:
    """Its server starts with the first rerun. Its methods raise InputError with the reason why a
    try cannot be run again."""

    def __init__(
        self,
        log: Replay,
        recordings: Recordings,
        access: CodeAccess,
        folder: Path,
        stack: AsyncExitStack,
        transcripts: Transcripts | None,
    ) -> None:
        self._log = log
        self._get = partial(recordings.payload, log)
        self._recordings = recordings
        self._access = access
        self._folder = folder
        self._stack = stack
        self._transcripts = transcripts
        self._session: Session | None = None
        self._numbers = itertools.count()
        self._lock = asyncio.Lock()
        self._tasks: dict[tuple[str | None, ...], Task] = {}
        self._steps: dict[tuple[str, int], asyncio.Task[Replayed]] = {}  # of streams

    async def logged_task(self, version: ev.TaskVersion) -> Task:
        key = version.public_tree, version.private_tree, version.hidden_tree, version.setup_tree
        async with self._lock:
            if key not in self._tasks:
                if await self._log.withholds(version.hidden_tree):
                    raise InputError("its task's hidden data is withheld")
                files = await TaskFiles.of(version, self._log.blobs, self._log.hidden)
                if files.redacted:
                    raise InputError(LACKS_FILES)
                await files.restore(folder := self._new_folder() / "task")
                self._tasks[key] = await asyncio.to_thread(load_task, folder)
        return self._tasks[key]

    async def prepare(self, ended: Try, task: Task, *, is_own_task: bool = False) -> Prepared:
        if why := why_not_replayable(ended):
            raise InputError(why)
        recording, spec = self._recordings.of(self._log.state, ended), ended.spec
        if recording.segments[0].start.snapshot_of:
            raise InputError("it is a fork of a snapshot, so it did not begin with the task")
        expected = [await expected_calls(recording, one, self._get) for one in recording.segments]
        try:
            record = msgspec.json.decode(
                await self._log.blobs.get(spec.agent_ref), type=AgentRecord
            )
        except msgspec.DecodeError as error:
            raise InputError(f"its agent's settings are unreadable: {error}") from error
        executor = await asyncio.to_thread(
            RerunExecutor.of, spec, record, task, self._access, is_own_task=is_own_task
        )
        spec = replace(
            spec,
            task_digest=task.digest,
            hidden_digest=None,
            rules=task.rules,
            evidence=executor.evidence(task),
            isolation=executor.isolation,
            settings=executor.settings,
            key=None,
            fork=None,
            predecessor=await self._rerun_step_before(ended),
            **dict.fromkeys(("public_tree", "private_tree", "hidden_tree", "setup_tree")),
        )
        launcher = executor.launcher(self._new_folder())
        return Prepared(recording, expected, PlannedEpisode(spec, executor, launcher, task=task))

    async def run(
        self, prepared: Prepared, *, is_paced: bool, earlier: Replayed | None = None
    ) -> Replayed:
        """The options are those of a `Player`."""
        session, recording = await self._open(), prepared.recording
        spec = with_id(replace(prepared.episode.spec, tags={"rerun": next(self._numbers)}))
        planned = dataclasses.replace(prepared.episode, spec=spec)
        plan = await log_plan(session, make_plan("replay", [planned], _ONCE, _PACING))
        [episode], players = plan.episodes, list[Player]()
        calls = ReplayedCalls()
        playing = {} if self._transcripts is None else {"on_call": calls.add}
        before = itertools.chain(earlier.players if earlier else (), itertools.repeat(None))
        for segment, expected, last in zip(
            recording.segments, prepared.expected, before, strict=False
        ):
            players.append(Player(expected, self._get, is_paced=is_paced, earlier=last, **playing))
            rerun = Rerun(recording, segment, players[-1])
            try:
                result = await start_or_resume(
                    session, episode, plan.id, _ONCE, _PACING, Progress(), rerun=rerun
                )
            except RestartError as error:
                raise InputError(str(error)) from error
            if result.outcome:
                break
        if self._transcripts is not None:
            self._transcripts[prepared.episode.spec.id] = calls.messages()
        if not (result.outcome and rerun.ending):
            raise InputError("its replay was interrupted")
        outcome, ending = result.outcome, rerun.ending
        reward = outcome.rewards.get("reward") if outcome.graded is None else outcome.graded
        divergence = next(filter(None, (one.divergence for one in players)), None)
        has_result = reward is not None or lacks_primary(outcome.rewards)
        if ending.cause == "environment" or not (has_result or divergence):
            raise InputError(self._failure(ending.cause == "environment", ending.detail))
        missed = rerun.verifier_missed_network
        return Replayed(
            reward, outcome.rewards, divergence, spec.isolation, missed, episode.spec.id, players
        )

    async def run_with_care(self, prepared: Prepared) -> Replayed:
        """Paced, and a second time if the first diverges."""
        first = await self.run(prepared, is_paced=True)
        return await self.run(prepared, is_paced=True, earlier=first) if first.divergence else first

    def _failure(self, is_of_setup: bool, detail: str | None) -> str:
        said = " ".join((detail or "it gave no reason").split())[-300:]
        what = "its sandbox or agent cannot be set up" if is_of_setup else "the verifier failed"
        is_offline = not (self._access.network or _LACKS_A_FILE.search(said))
        fix = "; it may need --allow-network" if is_offline else ""
        return f"{what} here ({said}){fix}"

    async def _rerun_step_before(self, ended: Try) -> str | None:
        """A stream's step gets the state that a replay has made, and not the one on the log."""
        state = self._log.state
        first = next(lineage(state, ended))[0]
        if not (origin := first.start.origin):
            return None
        before = state.try_at(origin.source)

        async def rerun() -> Replayed:
            task = await self.logged_task(before.spec)
            return await self.run_with_care(await self.prepare(before, task))

        if (key := (before.spec.id, before.start.try_number)) not in self._steps:
            self._steps[key] = asyncio.create_task(rerun())
        step = f"it continues from episode {short(before.spec.id)}"
        try:
            replayed = await asyncio.shield(self._steps[key])
        except InputError as error:
            raise InputError(f"{step}, which cannot be replayed") from error
        if replayed.divergence:
            raise InputError(f"{step}, whose replay diverges")
        return replayed.episode_id

    async def _cancel_steps(self) -> None:
        for task in self._steps.values():
            task.cancel()
        await asyncio.gather(*self._steps.values(), return_exceptions=True)

    async def _open(self) -> Session:
        async with self._lock:
            if self._session is None:
                lab = TemporaryLab(self._folder / "lab")
                self._stack.enter_context(services_for(lab))
                self._session = await self._stack.enter_async_context(open_session(lab))
                self._stack.push_async_callback(self._cancel_steps)
        return self._session

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

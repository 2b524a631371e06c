"""What a runner needs of an executor, and what it gives one to run an episode's agent."""

import asyncio
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import msgspec

from scoreledger.errors import InputError
from scoreledger.judge import protocol as p
from scoreledger.ledger import fault_injection
from scoreledger.ledger.episode_spec import EpisodeSpec, Evidence, Limits
from scoreledger.ledger.events import Point, Setup
from scoreledger.ledger.salted_payloads import Blob
from scoreledger.runner.agents.environment_variables import agent_variables
from scoreledger.runner.agents.from_settings import Agent, AgentLauncher, NamedFile, describe_agent
from scoreledger.runner.agents.prompts import with_prompt_texts
from scoreledger.runner.episode.posted_events import LiveTrace
from scoreledger.runner.episode.snapshot_source import Warn
from scoreledger.runner.episode.snapshots import Snapshotter
from scoreledger.runner.episode.workspace import Workspace
from scoreledger.runner.epoch_lease import Epoch
from scoreledger.runner.gateway.failed_calls import FailedCalls
from scoreledger.runner.gateway.upstream import Access, Upstream
from scoreledger.runner.lab_session import Session
from scoreledger.runner.tasks.task import Task
from scoreledger.runner.traces.entries import trial_entries
from scoreledger.runner.traces.files import TRIALS, TrialFiles

if TYPE_CHECKING:
    from scoreledger.runner.episode.replay import Replay

COULD_NOT_START = (126, 127)  # a shell's exit codes
PROVIDER_FAILED = 75  # EX_TEMPFAIL in sysexits.h


class Executor(ABC):
    """A way to run an agent. Its members are private: users only make one and pass it to `Lab`."""

    name: ClassVar[str]
    default_agent_name: ClassVar[str]
    sets_up_sandboxes: ClassVar[bool] = False
    isolation: str = "none"
    settings: dict[str, Any] | None = None  # as they are logged

    def overridden(self, overrides: Mapping[str, Any]) -> "Executor":
        """Returns the same executor with further settings."""
        if overrides:
            raise InputError(f"the {self.name} executor has no setting {min(overrides)!r}")
        return self

    def describe(self, config: Mapping[str, Any], folder: Path) -> Agent:
        return describe_agent(with_prompt_texts(config, folder), self.default_agent_name, folder)

    def agent_version(self, agent: Agent) -> str | None:
        """Returns None if only the running agent can tell."""
        return agent.digest[:8]

    def default_time_sec(self, task: Task, agent: Agent) -> float:
        return agent.time_sec or sum(task.step_times)

    @abstractmethod
    def evidence(self, task: Task) -> Evidence: ...

    @abstractmethod
    def check(self, task: Task, agent: Agent, limits: Limits) -> None:
        """Raises InputError, before anything is logged, for what it cannot run."""

    def check_cap(self, spec: EpisodeSpec, launcher: AgentLauncher) -> None:  # noqa: B027
        """Raises InputError if a sweep's cost cap cannot be enforced for this agent."""

    def check_machine(self, spec: EpisodeSpec, launcher: AgentLauncher) -> None:  # noqa: B027
        """Raises InputError if this machine lacks something, before a start or a resume."""

    @abstractmethod
    async def run(self, context: "ExecutionContext") -> p.Ending:
        """Runs the agent until it ends or its budget does. If cancelled, it stops the agent."""

    @abstractmethod
    async def stop_leftovers(self, workspace: Workspace) -> None:
        """Ends an agent that an earlier runner left at work on the same episode."""

    async def forget(self, workspace: Workspace) -> None:  # noqa: B027
        """Removes what it kept for a resume, once the try has its result."""


@dataclass(frozen=True, slots=True)
class PlannedEpisode:
    """An episode's spec, with what it takes to run it on this machine."""

    spec: EpisodeSpec
    executor: Executor
    launcher: AgentLauncher
    files: Sequence[NamedFile] = ()  # the agent's, which must not change while it runs
    # What a new plan has to store. One that is made from the log has neither.
    task: Task | None = None
    agent: Agent | None = None


class ExecutionContext:
    """One epoch as its executor sees it: its folders and variables, and what can be logged."""

    def __init__(
        self,
        session: Session,
        epoch: Epoch,
        workspace: Workspace,
        snapshots: Snapshotter,
        trace: LiveTrace,
        launcher: AgentLauncher,
        judge_url: str,
        warn: Warn,
        replay: "Replay | None",
    ) -> None:
        self.spec = epoch.spec
        self.replay = replay
        self.epoch = epoch
        self.workspace = workspace
        self.snapshots = snapshots
        self.launcher = launcher
        self.warn = warn
        self.lab = session.folder.root
        self.logs = session.folder.logs(self.spec.id)
        opened, is_resumed = epoch.opened, epoch.opened.resumed or self.spec.fork is not None
        if replay:
            opened, is_resumed = replay.as_it_began(opened), bool(replay.segment.start.snapshot_of)
        folders = (workspace.work, workspace.task, workspace.state)
        self.variables = agent_variables(opened, judge_url, *folders, is_resumed=is_resumed)
        self.failed_calls = FailedCalls()
        self._session = session
        self._trace = trace
        self._gateway: Access | None = None
        self._gateway_exit = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: Any) -> None:
        self.epoch.stop_clock()
        await self._gateway_exit.__aexit__(*error)

    async def open_gateway(self, upstream: Upstream) -> Access:
        """Opens a gateway, which serves until the epoch ends."""
        from scoreledger.runner.gateway.proxy import Gateway  # it loads aiohttp

        if self._gateway is None:
            of_agent = (self.launcher.config, self.launcher.mask, self.failed_calls, self.warn)
            from_log = self.replay.answer if self.replay else None
            gateway = await asyncio.to_thread(
                Gateway, self._session, self.epoch, upstream, *of_agent, from_log
            )
            self._gateway = await self._gateway_exit.enter_async_context(gateway.serving())
        return self._gateway

    async def start_clock(self) -> None:
        await self.epoch.start_clock()
        fault_injection.reached("agent.started")

    def stop_clock(self) -> None:
        if self.epoch.clock_is_running:
            self.epoch.stop_clock()
            fault_injection.reached("agent.exited")

    async def log_setup(self, setup: Setup) -> None:
        await self.epoch.ask(lambda fence: p.LogSetup(fence, secrets.token_hex(16), setup))

    async def obstacle_to_scorer(self) -> str | None:
        """Waits until the task's scorer is ready. Returns the reason if it cannot be."""
        if self.spec.evidence != "judged":
            return None
        reply = await self.epoch.ask(p.AwaitScorer)
        return reply.why if isinstance(reply, p.NoScorer) else None

    async def report_submissions(self, points: Sequence[Point]) -> None:
        if not self.snapshots.is_on():  # its replay has not caught up
            return
        for number, batch in enumerate(batched(points, p.POINTS_PER_EVENT)):
            first = number * p.POINTS_PER_EVENT
            await self.epoch.ask(partial(p.ReportSubmissions, first=first, points=batch))

    async def warn_if_unobserved(self, ending: p.Ending) -> None:
        limits = self.spec.limits
        if not (self._gateway or limits.tokens or limits.cost_usd or self.epoch.standing.sweep_cap):
            return
        standing = await self.epoch.refresh()
        if standing.calls or self.replay or self.failed_calls.has_any or not standing.t:
            return
        if self._gateway and (standing.usage.n_total_tokens or ending.exit_code):
            await self.warn(
                "gateway_unused",
                "no call came through the gateway. If the agent has its provider's address built "
                "in, have it read the base URL's variable, or give --agent-arg gateway=false",
            )
        elif (limits.tokens and standing.usage.n_total_tokens is None) or (
            (limits.cost_usd or standing.sweep_cap) and standing.usage.cost_usd is None
        ):
            text = "the agent reported no usage, so its limit could not be enforced"
            fix = "" if self.spec.model else ": with --model, the gateway counts its calls"
            await self.warn("usage_unreported", text + fix)

    async def with_trace(self, ending: p.Ending) -> p.Ending:
        """Stores the trace, from the folders of the Harbor trials in the workspace."""
        folders = sorted((self.workspace.session / TRIALS).glob("*"))
        mask = self.launcher.mask.for_records
        trials = [TrialFiles(one, mask) for one in folders if not one.is_symlink()]
        return await self._trace.close(ending, chain.from_iterable(map(trial_entries, trials)))

    async def with_artifact(self, ending: p.Ending, artifact: Path) -> p.Ending:
        """If the agent submitted nothing, the file that it left becomes its submission."""
        rules = self.spec.rules
        if not (rules and rules.artifact) or artifact.is_symlink() or not artifact.is_file():
            return ending
        if (await self.epoch.refresh()).submissions:
            return ending
        if artifact.stat().st_size > (limit := rules.max_submission_bytes):
            await self.warn("artifact_too_large", f"{rules.artifact} is over {limit:,} bytes")
            return ending
        blob = Blob.salted(self.launcher.mask.over(artifact.read_bytes()), self._session.salt_key)
        await self._session.blobs.put(blob)
        return msgspec.structs.replace(ending, artifact=p.Stored(blob.ref))

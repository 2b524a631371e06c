"""In the trial's process: the agent that Harbor sees, which passes each phase to the real one."""

import asyncio
import contextvars
import os
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import msgspec
from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

from scoreledger.ledger.events import Usage
from scoreledger.runner.agents.environment_variables import URL
from scoreledger.runner.gateway.upstream import Access, Upstream
from scoreledger.runner.harbor.private_api import TerminusState
from scoreledger.runner.harbor.protocol import Channel, ChannelClosedError, Message, OpenGateway
from scoreledger.runner.harbor.trial import agent_cancellation
from scoreledger.runner.harbor.trial.agent_handle import AgentHandle, AroundInstaller
from scoreledger.runner.harbor.trial.confined import protocol as c
from scoreledger.runner.harbor.trial.confined.sandbox import AgentSandbox

# Of an agent's settings, those that the trial acts on. None names a file or an address.
TRIAL_SETTINGS = ("resume_trajectory", "override_setup_timeout_sec")
_ANSWER_SEC = 120.0


class AgentConnection:
    """The connection to the agent's process, which may use the task's sandbox only during a
    request."""

    def __init__(self, open_gateway: Callable[[Upstream], Awaitable[Access]]) -> None:
        self.around_installer: AroundInstaller | None = None  # during the set-up
        self.around_call: Callable[[TerminusState | None], Awaitable[None]] | None = None
        self._open_gateway = open_gateway
        self._phase: tuple[BaseEnvironment, contextvars.Context] | None = None
        self._at_work: dict[object, asyncio.Task[c.Result]] = {}

    async def load(self, sandbox: AgentSandbox, request: c.Load) -> None:
        self._channel: Channel[c.ToTrial] = await Channel.over(sandbox.channel, c.ToTrial)
        self._serving = asyncio.create_task(self._channel.serve(self._answer))
        self.kind = msgspec.convert((await self.ask(request)).unwrap(), c.Kind)

    async def ask(self, request: Message) -> c.Result:
        has_own_limit = isinstance(request, c.Act | c.RunInstaller)
        try:
            async with asyncio.timeout(None if has_own_limit else _ANSWER_SEC):
                return await self._channel.ask(request, c.Result)
        except TimeoutError:
            raise RuntimeError("the agent's own process does not answer") from None
        except ChannelClosedError:  # which elsewhere means that the runner has gone
            raise RuntimeError("the agent's own process has ended") from None

    async def ask_with(
        self,
        environment: BaseEnvironment,
        request: Message,
        on_result: Callable[[c.Result], None] = lambda _: None,
    ) -> c.Result:
        """If this is cancelled, the agent is stopped, and its result is still taken."""
        self._phase = environment, contextvars.copy_context()
        asking = asyncio.create_task(self.ask(request))
        try:
            on_result(result := await asyncio.shield(asking))
            return result
        except asyncio.CancelledError:
            with suppress(RuntimeError, TimeoutError):
                await self.ask(c.Stop())
                on_result(await asyncio.wait_for(asking, _ANSWER_SEC))
            raise
        finally:
            self._phase = None
            for task in self._at_work.values():
                task.cancel()

    async def _answer(self, message: c.ToTrial) -> object:
        if isinstance(message, OpenGateway):
            return await self._open_gateway(message.upstream)
        if isinstance(message, c.Abort):
            if task := self._at_work.get(message.id):
                task.cancel()
            return None
        if self._phase is None:
            return c.Result(error=("RuntimeError", "the agent's time has not begun, or has ended"))
        (environment, context), key = self._phase, getattr(message, "id", object())
        # In the phase's own context, which holds its variables and knows if it has been stopped.
        acting = agent_cancellation.guarded(self._act)(environment, message)
        self._at_work[key] = task = asyncio.create_task(acting, context=context.copy())
        await asyncio.wait([task])
        self._at_work.pop(key, None)
        if task.cancelled():
            await asyncio.Future()  # the agent hears of that by `Stop`, and only once
        result = c.Result.of_error(error) if (error := task.exception()) else task.result()
        return None if isinstance(message, c.AroundCall) else result

    async def _act(self, environment: BaseEnvironment, message: c.ToTrial) -> c.Result:
        match message:
            case c.Exec():
                seconds = int(message.timeout_sec) if message.timeout_sec else None
                done = await environment.exec(
                    message.command, message.cwd, message.env, seconds, user=message.user
                )
                return c.Result(done.model_dump())
            case c.Upload() | c.Download():
                with tempfile.TemporaryDirectory() as folder:
                    return await _move_files(environment, message, Path(folder))
            case c.Install() if self.around_installer:
                await self.around_installer(self._run_installer)
            case c.AroundCall() if self.around_call:
                await self.around_call(message.conversation)
        return c.Result()

    async def _run_installer(self, with_python: bool) -> None:
        (await self.ask(c.RunInstaller(with_python))).unwrap()


async def _move_files(
    environment: BaseEnvironment, message: c.Upload | c.Download, folder: Path
) -> c.Result:
    item = folder / c.ITEM
    if isinstance(message, c.Download):
        download = environment.download_dir if message.is_folder else environment.download_file
        await download(message.source, item)
        return c.Result(files=c.packed(folder))
    c.unpack_into(folder, message.files)
    await (environment.upload_dir if item.is_dir() else environment.upload_file)(
        item, message.target
    )
    return c.Result()


class StandInAgent(BaseAgent):
    connection: ClassVar[AgentConnection]

    @classmethod
    def for_connection(cls, connection: AgentConnection) -> str:
        """Returns its import path. A trial's process has one agent."""
        cls.connection, kind = connection, connection.kind
        cls.capabilities = AgentCapabilities.model_validate(kind.capabilities)
        cls.DEFAULT_SETUP_TIMEOUT_SEC = kind.setup_timeout_sec
        return f"{cls.__module__}:{cls.__name__}"

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.conversation: TerminusState | None = None  # to continue from
        self._version: str | None = None
        self._web_tools_disabled = False

    @staticmethod
    def name() -> str:
        return StandInAgent.connection.kind.name

    def version(self) -> str | None:
        return self._version

    async def handle(self, environment: BaseEnvironment) -> AgentHandle:
        """Creates the real agent."""
        request = c.Create(
            [server.model_dump(mode="json") for server in self.mcp_servers],
            self.skills_dir,
            self.load_trajectory.read_bytes() if self.load_trajectory else None,
            environment.task_env_config.model_dump(mode="json", include={"workdir", "os"}),
            environment.session_id,
        )
        made = msgspec.convert((await self.connection.ask(request)).unwrap(), c.Instance)
        return _Handle(
            self,
            made.is_installed,
            made.uses_ledger,
            _Terminus(self) if made.is_terminus else None,
            _Records(self, environment, made.records) if made.records else None,
        )

    async def set_web_tools_disabled(self, disabled: bool, environment: BaseEnvironment) -> None:
        self._web_tools_disabled = disabled

    async def setup(self, environment: BaseEnvironment) -> None:
        try:
            await self._act("setup", "", environment)
        finally:
            self.connection.around_installer = None

    async def run(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        await self._act("run", instruction, environment)

    async def resume(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        await self._act("resume", instruction, environment)

    async def load(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        await self._act("load", instruction, environment)

    async def _act(self, method: c.Method, instruction: str, environment: BaseEnvironment) -> None:
        """Copies the agent's logs both ways, since it could leave links in a shared folder."""
        self.logs_dir.mkdir(parents=True, exist_ok=True)
        request = c.Act(
            method=method,
            instruction=instruction,
            variables=self.extra_env,
            runner_url=os.environ[URL],
            user=environment.default_user,
            web_tools_disabled=self._web_tools_disabled,
            conversation=self.conversation,
            logs=c.packed(self.logs_dir),
        )
        result = await self.connection.ask_with(environment, request, self._keep_logs)
        self._version = str(version) if (version := result.unwrap()) else None

    def _keep_logs(self, result: c.Result) -> None:
        if result.files:
            c.unpack_into(self.logs_dir, result.files)


class _Handle(AgentHandle):
    def wrap_installer(self, around: AroundInstaller) -> None:
        StandInAgent.connection.around_installer = around


class _Terminus:
    failure: Exception | None = None

    def __init__(self, agent: StandInAgent) -> None:
        self._agent = agent

    def install_hooks(
        self,
        saved: TerminusState | None,
        before_call: Callable[[TerminusState], Awaitable[None]],
        after_call: Callable[[], Awaitable[None]],
        call_failed: Callable[[Exception], Awaitable[None]],
    ) -> None:
        self._agent.conversation = saved
        self._agent.connection.around_call = lambda now: before_call(now) if now else after_call()


class _Records:
    """A replay ignores the agent's own count. A resume only needs to know that records exist."""

    def __init__(self, agent: StandInAgent, environment: BaseEnvironment, folder: str) -> None:
        self.folder = folder
        self.exist = False
        self._find: Callable[[], Awaitable[c.Result]] | None = lambda: agent.connection.ask_with(
            environment, c.FindRecords()
        )

    def forget(self) -> None: ...

    async def usage(self) -> Usage:
        find, self._find = self._find, None
        if find:
            self.exist = bool((await find()).value)
        return Usage()

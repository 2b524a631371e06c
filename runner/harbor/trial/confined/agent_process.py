"""Inside the sandbox: loads the real agent, and gives it an environment that asks the trial."""

import asyncio
import contextvars
import gc
import itertools
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from harbor.agents.factory import AgentFactory
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.models.agent.context import AgentContext
from harbor.models.task.config import EnvironmentConfig, MCPServerConfig
from harbor.models.trial.paths import TrialPaths
from msgspec.structs import replace

from scoreledger.files import remove_folder
from scoreledger.runner.agents.environment_variables import URL
from scoreledger.runner.environments.transfer import Transfer
from scoreledger.runner.gateway.upstream import Access
from scoreledger.runner.harbor import private_api
from scoreledger.runner.harbor.protocol import Channel, Message, OpenGateway
from scoreledger.runner.harbor.trial import gateway_route
from scoreledger.runner.harbor.trial.agent_handle import AgentHandle, Installer, pinned
from scoreledger.runner.harbor.trial.confined import protocol as c

_MAX_RECORDS_BYTES = 2**32

type _Copy = Callable[[Path | str, Path | str], object]


async def serve(trial: socket.socket) -> None:
    channel: Channel[c.ToAgent] = await Channel.over(trial, c.ToAgent)
    await channel.serve(_AgentProcess(channel).answer)


class _AgentProcess:
    def __init__(self, trial: Channel[c.ToAgent]) -> None:
        self._trial = trial
        self._paths = TrialPaths(Path(tempfile.mkdtemp()))
        self._acting: asyncio.Task[None] | None = None

    async def answer(self, message: c.ToAgent) -> c.Result:
        try:
            match message:
                case c.Load():
                    return c.Result(await self._load(message))
                case c.Create():
                    return c.Result(self._create(message))
                case c.Act():
                    return await self._act(message)
                case c.RunInstaller():
                    await self._installer(message.with_python)
                case c.FindRecords() if records := self._handle.records:
                    await records.usage()
                    return c.Result(records.exist)
                case c.Stop() if self._acting:
                    self._acting.cancel()
        except (Exception, SystemExit) as error:
            return c.Result.of_error(error)
        return c.Result()

    async def _load(self, message: c.Load) -> c.Kind:
        record = message.record
        for file in record.files:  # at their own paths, in a file system that is in memory
            with suppress(OSError):
                if file.script is not None:
                    Path(file.path).parent.mkdir(parents=True, exist_ok=True)
                    Path(file.path).write_bytes(file.script)
        with suppress(OSError):
            os.makedirs(record.folder, exist_ok=True)
            os.chdir(record.folder)
        sys.path.append(os.getcwd())
        private_api.avoid_loading_litellm()
        self._settings = settings = pinned(record.config, message.version)
        settings = gateway_route.with_stand_in_provider(settings, message.provider_host)
        upstream = gateway_route.required_upstream(settings)
        access = await self._trial.ask(OpenGateway(upstream), Access)
        config = gateway_route.harbor_config(settings)
        self._config = gateway_route.through_gateway(config, upstream, access)
        kind = AgentFactory.get_agent_class_from_config(config)
        return c.Kind(kind.name(), kind.capabilities.model_dump(), kind.DEFAULT_SETUP_TIMEOUT_SEC)

    def _create(self, message: c.Create) -> c.Instance:
        paths, given = self._paths, dict[str, Any](skills_dir=message.skills_dir)
        paths.agent_dir.mkdir(parents=True)
        servers = [*map(MCPServerConfig.model_validate, message.mcp_servers)]
        given["mcp_servers"] = list(
            {s.name: s for s in servers + self._config.mcp_servers}.values()
        )
        if message.trajectory is not None:
            given["load_trajectory"] = str(path := paths.trial_dir / "trajectory.json")
            path.write_bytes(message.trajectory)
        agent = AgentFactory.create_agent_from_config(
            self._config, paths.agent_dir, **{name: one for name, one in given.items() if one}
        )
        agent.session_id = f"{message.session_id}__agent"
        task = EnvironmentConfig.model_validate(message.environment)
        self._environment = environment = _TrialsEnvironment(
            self._trial, paths.trial_dir, "task", message.session_id, paths, task
        )
        transfer = Transfer(environment, paths.trial_dir, _MAX_RECORDS_BYTES)
        self._handle = handle = AgentHandle.of(agent, transfer, self._settings)
        handle.wrap_installer(self._install_when_asked)
        gc.freeze()
        gc.enable()
        records = handle.records.folder if handle.records else None
        return c.Instance(handle.is_installed, handle.uses_ledger, bool(handle.terminus), records)

    async def _install_when_asked(self, installer: Installer) -> None:
        self._installer = _in_this_context(installer)
        (await self._trial.ask(c.Install(), c.Result)).unwrap()

    async def _act(self, message: c.Act) -> c.Result:
        agent, logs = self._handle.agent, self._paths.agent_dir
        remove_folder(logs)
        c.unpack_into(logs, message.logs)
        private_api.add_variables(agent, message.variables)
        os.environ |= message.variables | {URL: message.runner_url}
        self._environment.default_user = message.user
        with self._environment.scoped_exec_env(agent.extra_env):
            self._acting = asyncio.create_task(self._run_method(message))
        try:
            await self._acting
            result = c.Result(agent.version())
        except (Exception, asyncio.CancelledError) as error:
            result = c.Result.of_error(error)
        return replace(result, files=c.packed(logs))

    async def _run_method(self, message: c.Act) -> None:
        agent, environment = self._handle.agent, self._environment
        if message.method == "setup":
            await agent.setup(environment=environment)
            return
        await agent.set_web_tools_disabled(message.web_tools_disabled, environment)
        if terminus := self._handle.terminus:
            tell = self._trial.tell
            terminus.install_hooks(
                message.conversation,
                lambda conversation: tell(c.AroundCall(conversation)),
                lambda: tell(c.AroundCall(None)),
                lambda _: asyncio.sleep(0),
            )
        run = getattr(agent, message.method)
        await run(instruction=message.instruction, environment=environment, context=AgentContext())


def _in_this_context(installer: Installer) -> Callable[[bool], Awaitable[None]]:
    """Runs in the context that holds the variables which Harbor gives an agent's commands."""
    context = contextvars.copy_context()
    return lambda with_python: asyncio.create_task(installer(with_python), context=context)


class _TrialsEnvironment(BaseEnvironment):
    def __init__(self, trial: Channel[c.ToAgent], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._trial = trial
        self._ids = itertools.count()

    @staticmethod
    def type() -> str:
        return "confined"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(gpus=True)

    def _validate_definition(self) -> None: ...

    async def start(self, force_build: bool) -> None: ...

    async def stop(self, delete: bool) -> None: ...

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        number, merged = next(self._ids), self._merge_env(env)
        request = c.Exec(number, command, cwd, merged, timeout_sec, self._resolve_user(user))
        try:
            return ExecResult.model_validate((await self._ask(request)).value)
        except asyncio.CancelledError:
            await self._trial.tell(c.Abort(number))
            raise

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._upload(shutil.copy, source_path, target_path)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._upload(shutil.copytree, source_dir, target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        await self._download(shutil.copy, c.Download(source_path, is_folder=False), target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        copy = partial(shutil.copytree, dirs_exist_ok=True)
        await self._download(copy, c.Download(source_dir, is_folder=True), target_dir)

    async def _upload(self, copy: _Copy, source: Path | str, target: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            copy(source, Path(folder, c.ITEM))
            await self._ask(c.Upload(c.packed(Path(folder)), str(target)))

    async def _download(self, copy: _Copy, request: c.Download, target: Path | str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            c.unpack_into(Path(folder), (await self._ask(request)).files)
            copy(Path(folder, c.ITEM), target)

    async def _ask(self, request: Message) -> c.Result:
        result = await self._trial.ask(request, c.Result)
        result.unwrap()
        return result

"""Harbor's environment interface on a bubblewrap sandbox."""

import asyncio
import json
import os
import posixpath
import secrets
import shlex
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.models.task.config import NetworkMode, NetworkPolicy
from harbor.models.trial.config import ResourceMode

from scoreledger.errors import InputError
from scoreledger.files import remove_folder
from scoreledger.runner.environments import transfer
from scoreledger.runner.environments.bubblewrap import network
from scoreledger.runner.environments.bubblewrap.cgroups import UNLIMITED, Resources
from scoreledger.runner.environments.bubblewrap.description import Description
from scoreledger.runner.environments.bubblewrap.dockerfile import NO_SERVICES
from scoreledger.runner.environments.bubblewrap.image import BubblewrapOptions, choose_image
from scoreledger.runner.environments.bubblewrap.network import Endpoint, endpoints_in
from scoreledger.runner.environments.bubblewrap.real_image import RealImage, check_user
from scoreledger.runner.environments.bubblewrap.sandbox import (
    EXCHANGE,
    Sandbox,
    Sink,
    check_mount_points,
    keep_tail,
)
from scoreledger.runner.environments.bubblewrap.stand_in import StandIn
from scoreledger.system import bubblewrap

_HARBOR_FOLDERS = ("/logs/agent", "/logs/verifier", "/logs/artifacts", "/tmp")
# As under Harbor's Docker, it is given a command that only waits. The trial continues once that
# has begun, or after 5 s for an entrypoint that never runs it.
_ENTRYPOINT = """read -t 5 < <(exec 9>&1 >/dev/null 2>&1
exec {} sh -c '(echo >&9); exec sleep infinity')"""


class BubblewrapEnvironment(BaseEnvironment):
    """A sandbox keeps the network that it starts with. So the agent is set up in the one where it
    will work, and a verifier with another network gets a second sandbox on the same files."""

    options_model = BubblewrapOptions
    options: BubblewrapOptions

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # In the image's place. A real image's description is saved with its files.
        self.restore_root: Callable[[Path], Awaitable[Description | None]] | None = None
        self.before_mounts: Callable[[], None] | None = None  # once `workdir` is known
        self.before_stop: Callable[[], Awaitable[None]] | None = None
        self._folder: Path | None = None
        self._sandboxes: dict[bool, Sandbox] = {}  # by whether the task grants the network
        self._sandbox: Sandbox | None = None
        self._shared: list[tuple[Path, str, bool]] = []
        self._named_by_user: set[Endpoint] = set()
        super().__init__(*args, **kwargs)

    @staticmethod
    def type() -> str:
        return "bubblewrap"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        # With no kind of entry supported, Harbor accepts only an allowlist that is empty.
        return EnvironmentCapabilities(
            disable_internet=True, network_allowlist=True, dynamic_network_policy=True
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, fractional_cpus=True
        )

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None) -> None:
        super().preflight(kwargs)
        if obstacle := bubblewrap.why_unavailable():
            raise SystemExit(obstacle)

    @property
    def workdir(self) -> str:
        return self.task_env_config.workdir or self.description.workdir

    def _phases(self) -> list[NetworkPolicy]:
        return self._phase_network_policies or [self.network_policy]

    def end_agent_phase(self) -> None:
        """Ends a skipped phase, after which Harbor has not changed the network policy back."""
        self._switch_to(self.network_policy)

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        self._switch_to(network_policy)

    def _switch_to(self, policy: NetworkPolicy) -> None:
        self._sandbox = self._sandboxes.get(_is_public(policy), self._sandbox)

    def denied_connections(self) -> int:
        """How often a program tried to use a network that the task grants but `offline` denies."""
        granted = self._sandboxes.get(True)
        return network.failed_attempts(granted.pid) if granted and not granted.is_connected else 0

    def share(self, folder: Path, inside: str, *, fill: bool = False) -> None:
        """Mounts a host folder, from `start` on. With `fill` it first gets the image's files."""
        self._shared.append((folder, inside, fill))

    def _validate_definition(self) -> None:
        if self._host_mounts:
            raise InputError("bubblewrap takes no mounts: copy the files in the Dockerfile")
        if (self.environment_dir / "docker-compose.yaml").exists():
            raise InputError(NO_SERVICES)
        self._choose_image(force_build=False)

    def _choose_image(self, *, force_build: bool) -> None:
        hidden = [Path.home(), self.trial_paths.trial_dir, *self.options.hide]
        prebuilt = self.task_env_config.docker_image
        self.image = choose_image(
            self.environment_dir, prebuilt, self.options, hidden, force_build=force_build
        )

    async def _make_root(self, root: Path, force_build: bool) -> Description:
        if not self.restore_root:
            return await self.image.copy_to(root, rebuild=force_build)
        saved = await self.restore_root(root)
        if isinstance(self.image, StandIn):
            return self.image.describe()
        if saved is None:
            raise RuntimeError("the image's description was not saved")
        return saved

    def _new_sandbox(
        self, mounts: list[str], *, is_connected: bool, limits: Resources = UNLIMITED
    ) -> Sandbox:
        assert self._folder is not None
        is_real = isinstance(self.image, RealImage)
        return Sandbox(
            self._folder, mounts, is_connected=is_connected, limits=limits, emulates_root=is_real
        )

    async def start(self, force_build: bool) -> None:
        self._choose_image(force_build=force_build)
        self._folder = Path(tempfile.mkdtemp(prefix="sandbox-", dir=self.options.scratch))
        root, mounts = self._folder / "root", self.image.mounts()
        self.description = await self._make_root(root, force_build)
        if self.before_mounts:
            self.before_mounts()
        for folder, inside, fill in self._shared:
            own = (root / inside.lstrip("/")).resolve()
            if fill and own.is_dir() and root.resolve() in own.parents:
                await asyncio.to_thread(_move_contents, own, folder)
            mounts += ["--bind", str(folder), inside]
        for inside in (*_HARBOR_FOLDERS, self.workdir):
            mounts += ["--dir", inside]
        if self.restore_root or not self.options.rootfs:  # which is the user's own
            check_mount_points(root, mounts)
        # Both start now: later, the agent could have put links where a start writes.
        limits = Resources(
            self._resource_limit_value("cpu", auto_mode=ResourceMode.LIMIT),
            self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT),
        )
        for is_public in sorted(set(map(_is_public, self._phases()))):
            is_connected = is_public and not self.options.offline
            sandbox = self._new_sandbox(mounts, is_connected=is_connected, limits=limits)
            self._sandboxes[is_public] = sandbox
            await sandbox.start()
            self._check_demanded_limits(sandbox.held)
        self._sandbox = self._sandboxes[_is_public(self._phases()[0])]
        self._named_by_user = endpoints_in([os.environ, self._trial_settings()])
        if entrypoint := self.description.entrypoint:
            await self.exec(_ENTRYPOINT.format(shlex.join(entrypoint)), user="root")
        await self._upload_environment_dir_after_start()

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """While this is open, commands run in a sandbox that has the network, the same system and
        no shared folder. Use it only on a system that no agent has touched."""
        if self.options.offline or network.missing_program():
            yield
            return
        offline, folders = self.sandbox, (*_HARBOR_FOLDERS, self.workdir)
        mounts = self.image.mounts() + [word for one in folders for word in ("--dir", one)]
        self._sandbox = online = self._new_sandbox(mounts, is_connected=True)
        try:
            await online.start()
            yield
        finally:
            self._sandbox = offline
            await online.stop()
            self._sandboxes.get(True, offline).write_network_files()

    def _check_demanded_limits(self, held: Resources) -> None:
        for resource, mode, limit in (
            ("CPU", self._resource_mode("cpu"), held.cpus),
            ("memory", self._resource_mode("memory"), held.memory_mb),
        ):
            if mode == ResourceMode.LIMIT and limit is None:
                raise InputError(
                    f"a {resource} limit is required, but this user has no cgroup to enforce it: "
                    "see `scoreledger doctor`, or use Docker"
                )

    def _trial_settings(self) -> object:
        """What the user, and not the task, has set. Harbor has no public way to tell them apart."""
        path = self.trial_paths.config_path
        return json.loads(path.read_bytes()) if path.exists() else None

    async def stop(self, delete: bool) -> None:
        if self.before_stop:
            await self.before_stop()
        for sandbox in self._sandboxes.values():
            await sandbox.stop()
        if self._folder and delete:
            await asyncio.to_thread(remove_folder, self._folder)

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        check_user(self._resolve_user(user), as_root=self.options.as_root)
        stdout, stderr = bytearray(), bytearray()
        variables = self.description.env | (self._merge_env(env) or {})
        # A task cannot open a port of the host by naming it.
        if self.sandbox.is_connected and self._named_by_user:
            await self.sandbox.open_host_ports(endpoints_in(variables) & self._named_by_user)
        try:
            async with asyncio.timeout(timeout_sec or None):
                code = await self.sandbox.run(
                    command, cwd or self.workdir, variables, keep_tail(stdout), keep_tail(stderr)
                )
        except TimeoutError:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds") from None
        out, err = (stream.decode(errors="replace") or None for stream in (stdout, stderr))
        return ExecResult(stdout=out, stderr=err, return_code=code)

    # Files move by commands inside the sandbox, so no link that an agent makes leads to the host.

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        name, target = secrets.token_hex(8), shlex.quote(target_path)
        await asyncio.to_thread(shutil.copy, source_path, self.sandbox.exchange / name)
        folder = shlex.quote(posixpath.dirname(target_path) or ".")
        await self._run_then_remove(
            name, f"mkdir -p {folder} && cp -fpT {EXCHANGE}/{name} {target}"
        )

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        name, target = secrets.token_hex(8), shlex.quote(target_dir)
        await asyncio.to_thread(transfer.pack, Path(source_dir), self.sandbox.exchange / name, {})
        await self._run_then_remove(
            name, f"mkdir -p {target} && tar -xf {EXCHANGE}/{name} -C {target}"
        )

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        source = shlex.quote(source_path)
        await self._run_or_raise(f"test -f {source} || ! echo no file {source} >&2", len)
        Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        with open(target_path, "wb") as file:
            await self._run_or_raise(f"cat -- {source}", file.write)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            archive, unpacked = Path(scratch, "tar"), Path(scratch, "files")
            with archive.open("wb") as file:
                await self._run_or_raise(transfer.packing_command(source_dir, "-"), file.write)
            await asyncio.to_thread(transfer.unpack, archive, unpacked, links=False)
            await asyncio.to_thread(shutil.copytree, unpacked, target_dir, dirs_exist_ok=True)

    @property
    def sandbox(self) -> Sandbox:
        if self._sandbox is None:
            raise RuntimeError("the sandbox has not started")
        return self._sandbox

    async def _run_then_remove(self, name: str, command: str) -> None:
        try:
            await self._run_or_raise(command, len)
        finally:
            (self.sandbox.exchange / name).unlink()

    async def _run_or_raise(self, command: str, stdout: Sink) -> None:
        said = bytearray()
        if await self.sandbox.run(command, "/", {}, stdout, keep_tail(said)):
            raise RuntimeError(f"a transfer of files failed: {said.decode(errors='replace')}")


def _is_public(policy: NetworkPolicy) -> bool:
    return policy.network_mode == NetworkMode.PUBLIC


def _move_contents(source: Path, target: Path) -> None:
    for path in source.iterdir():
        shutil.move(path, target / path.name)

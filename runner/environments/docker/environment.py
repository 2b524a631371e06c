"""Harbor's Docker environment, with labelled containers, cached images and faster commands.

It overrides private names of Harbor's. Check it when Harbor's pinned version changes.
"""

import asyncio
import json
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, override

from harbor.environments import factory
from harbor.environments.base import ExecResult, SandboxBuildFailedError
from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.environments.docker.docker import DockerEnvironment
from harbor.models.environment_type import EnvironmentType
from harbor.models.task.config import NetworkMode, NetworkPolicy

from scoreledger.runner.environments.transfer import SandboxError, Transfer
from scoreledger.runner.environments.tunnel import SOCKET_FOLDER
from scoreledger.system.docker_engine import EngineError, docker, engine, failure_summary
from scoreledger.system.docker_images import Recipe, build_image

_PRIVATE = re.compile(r"(?i)(?!DOCKER_)\w*(KEY|TOKEN|SECRET|PASSW|CREDENTIAL|JUDGE_URL)\w*")
# Output that may be Docker's own complaint, and not the command's
_LOST = re.compile(
    "Error response from daemon|OCI runtime exec|error during connect"
    "|Cannot connect to the Docker|connect to the docker API"
)
_TOO_FEW_CPUS = re.compile(r"there are only (\d+) CPUs available")
_KILLED = (137, 143, 255)
_PROGRESS = re.compile(r"(?m)^ +(Container|Network|Volume) .*(ing|ed|Healthy)$")
_MAIN = "main"

type Services = dict[str, dict[str, Any]]  # as Compose has resolved them


def register_as_docker(labels: dict[str, str]) -> None:
    """Has Harbor use our class for `docker` in this process. The trial's saved settings then
    still work under plain Harbor."""
    ManagedDockerEnvironment.labels = labels
    entry = factory._EnvEntry(__name__, ManagedDockerEnvironment.__name__, None)
    factory._ENVIRONMENT_REGISTRY[EnvironmentType.DOCKER] = entry


class ManagedDockerEnvironment(DockerEnvironment):
    labels: ClassVar[dict[str, str]] = {}

    def __init__(self, environment_dir: Path, *arguments: Any, **named: Any) -> None:
        self.main: str | None = None  # the id of the agent's container, while it runs
        self.has_tmpfs = False
        self.sidecars: list[str] = []
        self.before_stop: Callable[[], Awaitable[None]] | None = None
        self._watchdog: asyncio.subprocess.Process | None = None
        self._scratch = TemporaryDirectory()
        self._overlay_file = Path(self._scratch.name, "overlay.json")
        policies = [named.get("network_policy"), *(named.get("phase_network_policies") or ())]
        is_alone = not (
            named.get("extra_docker_compose") or (environment_dir / "docker-compose.yaml").exists()
        )
        # Harbor would build a firewall for it, from an image that has to be pulled.
        is_offline = is_alone and all(
            policy and policy.network_mode == NetworkMode.NO_NETWORK for policy in policies
        )
        self.overlay = ComposeOverlay(self.labels, environment_dir, is_offline=is_offline)
        super().__init__(environment_dir, *arguments, **named)

    @override
    def _requires_egress_control(  # type: ignore[override]
        self,
        *,
        startup_network_policy: NetworkPolicy,
        phase_network_policies: Sequence[NetworkPolicy],
    ) -> bool:
        policies = (startup_network_policy, *phase_network_policies)
        is_limited = any(policy.network_mode != NetworkMode.PUBLIC for policy in policies)
        needs_firewall = is_limited and not self.overlay.is_offline
        if needs_firewall and not self._egress_control_kernel_support():
            image = self._EGRESS_CONTROL_KERNEL_PROBE_IMAGE.partition("@")[0]
            raise ValueError(
                "this task's network needs Harbor's firewall, whose test failed here: the engine "
                f"must be able to pull {image}, and its kernel needs CONFIG_NFT_FIB_INET"
            )
        return needs_firewall

    @property
    @override
    def capabilities(self) -> EnvironmentCapabilities:
        offline = {"disable_internet": True, "stream": False} if self.overlay.is_offline else {}
        return super().capabilities.model_copy(update=offline)

    @property
    @override
    def _docker_compose_paths(self) -> list[Path]:
        ours = [self._overlay_file] if self._overlay_file.exists() else []
        return [*super()._docker_compose_paths, *ours]

    def start_from_image(self, name: str) -> None:
        """Uses this image in place of the task's own. Call it before the start."""
        self.overlay.images[_MAIN] = name

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Connects a container that has no network to the engine's own, for a while."""
        assert self.main is not None
        await docker("network", "disconnect", "none", self.main)
        await docker("network", "connect", "bridge", self.main)
        try:
            yield
        finally:
            await docker("network", "disconnect", "bridge", self.main)
            await docker("network", "connect", "none", self.main)

    @override
    async def start(self, force_build: bool) -> None:
        self.overlay.builds_again = force_build
        await super().start(force_build)

    @override
    async def stop(self, delete: bool) -> None:
        try:
            if self.before_stop:
                await self.before_stop()
            await super().stop(delete)
        finally:
            if self._watchdog and self._watchdog.stdin:
                self._watchdog.stdin.close()
            self._scratch.cleanup()

    @override
    async def _run_docker_compose_command(
        self, command: list[str], check: bool = True, *more: Any, **named: Any
    ) -> ExecResult:
        verb, *rest = command
        if verb == "build" or (verb == "down" and not self._overlay_file.exists()):
            return ExecResult(return_code=0)  # `up` builds, and the runner clears up beforehand
        if verb == "up":
            return await self._up(rest)
        if verb == "cp" and self.main:
            paths = [re.sub(f"^{_MAIN}:", f"{self.main}:", path) for path in rest]
            with suppress(EngineError):  # Compose tries too, and fails as Harbor expects it to
                await docker("cp", *paths, timeout_sec=None)
                return ExecResult(return_code=0)
        if verb in ("down", "stop"):
            # `sleep` and most servers, as a first process, ignore the signal to stop.
            command = [verb, "--timeout=0", *rest]
            self.main = self.main if verb == "stop" and rest and _MAIN not in rest else None
        return await self._compose(command, check, *more, **named)

    async def _compose(
        self, command: list[str], check: bool = True, *more: Any, **named: Any
    ) -> ExecResult:
        result = await super()._run_docker_compose_command(command, False, *more, **named)
        if check and result.return_code:
            said = failure_summary(_PROGRESS.sub("", result.stdout or ""))
            said = _TOO_FEW_CPUS.sub(r"\g<0>: give --env-arg override_cpus=\1", said)
            raise RuntimeError(f"docker compose {command[0]} failed: {said}")
        return result

    async def _up(self, options: list[str]) -> ExecResult:
        resolved = Path(self._scratch.name, "resolved.json")
        await self._compose(["config", "--format=json", f"--output={resolved}"])
        services = json.loads(resolved.read_bytes())["services"]
        resolved.unlink()  # it holds the task's variables
        has_image = {_MAIN} if self._use_prebuilt else set()  # even where the task can build one
        unbuilt = await self.overlay.build({k: services[k] for k in services.keys() - has_image})
        self.overlay.write(self._overlay_file, services)
        if unbuilt and not self._use_prebuilt:
            await self._compose(["build", *unbuilt])
        try:
            result = await self._compose(["up", *options])
        except RuntimeError as error:
            if not self.overlay.drop_socket_mount(str(error)):
                raise
            self.overlay.write(self._overlay_file, services)
            result = await self._compose(["up", *options])
        self.main = main = await self._find_main()
        self.sidecars = sorted(services.keys() - {_MAIN, self._EGRESS_CONTROL_SERVICE_NAME})
        mounts = services[_MAIN].get("volumes", ())
        self.has_tmpfs = "tmpfs" in services[_MAIN] or any(m["type"] == "tmpfs" for m in mounts)
        # With `pid`, its processes are among another container's, or the host's.
        if not (self._keep_containers or services[_MAIN].get("pid")):
            self._watchdog = await _start_watchdog(main)
        return result

    async def _find_main(self) -> str:
        listed = await self._compose(["ps", "--quiet", "--no-trunc", _MAIN])
        if found := re.search(r"(?m)^[0-9a-f]{64}$", listed.stdout or ""):
            return found[0]
        raise RuntimeError("the task's container ended as soon as it had started")

    @override
    async def _compose_exec(
        self,
        command: str,
        *,
        service: str,
        cwd: str | None,
        env: dict[str, str] | None,
        timeout_sec: int | None,
        user: str | int | None,
    ) -> ExecResult:
        """Without Compose, a command takes half the time."""
        if service != _MAIN or (main := self.main) is None:
            return await super()._compose_exec(
                command, service=service, cwd=cwd, env=env, timeout_sec=timeout_sec, user=user
            )
        words, variables = exec_command(main, command, cwd, env or {}, user)
        process = await asyncio.create_subprocess_exec(
            *words, env=variables, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT
        )
        try:
            if on_output := self._output_callback():
                result = await self._collect_streamed_output(
                    process, timeout_sec=timeout_sec, on_output=on_output
                )
            else:
                result = await self._collect_buffered_output(process, timeout_sec=timeout_sec)
        finally:
            if process.returncode is None:
                process.kill()
        is_doubtful = result.return_code in _KILLED or _LOST.search(result.stdout or "")
        if result.return_code and is_doubtful and self.main and not await _is_alive(main):
            raise SandboxError("the container has died")
        return result


@dataclass
class ComposeOverlay:
    """A Compose file that is laid over the task's own."""

    labels: dict[str, str]
    folder: Path  # the task's environment/
    is_offline: bool
    builds_again: bool = False
    socket_folder: Path | None = None
    images: dict[str, str] = field(default_factory=dict)  # by service

    async def build(self, services: Services) -> list[str]:
        """Returns the services that are left for Compose to build, at every start."""
        left = []
        for name, service in services.items():
            if "build" in service and name not in self.images:
                # Another service may go by the name that this one gives its image.
                if "image" not in service and (recipe := Recipe.of_service(service, self.folder)):
                    self.images[name] = await self._built(recipe)
                else:
                    left.append(name)
        return left

    async def _built(self, recipe: Recipe) -> str:
        try:
            return await build_image(recipe, again=self.builds_again)
        except EngineError as error:
            raise SandboxBuildFailedError(str(error)) from error

    def drop_socket_mount(self, error: str) -> bool:
        """Returns whether the error was about that mount, as with an engine on another machine."""
        is_refused = self.socket_folder is not None and str(self.socket_folder) in error
        self.socket_folder = None
        return is_refused

    def write(self, path: Path, services: Services) -> None:
        added: Services = {name: {"labels": self.labels} for name in services}
        for name, image in self.images.items():
            added[name] |= {"image": image, "pull_policy": "never"}
        if self.is_offline:
            added[_MAIN]["network_mode"] = "none"
        if self.socket_folder:
            mount = {"source": str(self.socket_folder), "target": SOCKET_FOLDER, "read_only": True}
            added[_MAIN]["volumes"] = [
                {"type": "bind", "bind": {"create_host_path": False}, **mount}
            ]
        # Compose would take a dollar sign in a folder's name for a variable.
        path.write_text(json.dumps({"services": added}).replace("$", "$$"))


class EngineTransfer(Transfer):
    """Reads folders through the engine, which needs no command and no room in the container."""

    environment: ManagedDockerEnvironment

    async def fetch_archive(self, inside: str, archive: Path) -> bool:
        if self.environment.has_tmpfs:  # the engine would read the empty folder under it
            return await super().fetch_archive(inside, archive)
        return await asyncio.to_thread(self._read, inside, archive)

    def _read(self, inside: str, archive: Path) -> bool:
        from docker.errors import NotFound

        main = self.environment.main
        with engine() as client, archive.open("wb") as file:
            if not (main and client.api.inspect_container(main)["State"]["Running"]):
                raise SandboxError("the container has died")
            try:
                pieces, _ = client.api.get_archive(main, f"{inside}/.")
            except NotFound:
                return False
            for piece in pieces:
                file.write(piece)
                if file.tell() > self._max_archive_bytes:
                    raise self._too_large(inside)
        return True


def exec_command(
    container: str, command: str, cwd: str | None, env: dict[str, str], user: str | int | None
) -> tuple[list[str], dict[str, str]]:
    """Returns the arguments and the client's environment. Keys go in the environment, where `ps`
    does not show them. Other variables cannot, since the client itself obeys PATH and HOME."""
    private = {name: value for name, value in env.items() if _PRIVATE.fullmatch(name)}
    options = [f"--env={name}" if name in private else f"--env={name}={env[name]}" for name in env]
    options += [f"--workdir={cwd}"] if cwd else []
    options += [] if user is None else [f"--user={user}"]
    return ["docker", "exec", *options, container, "bash", "-c", command], os.environ | private


async def _start_watchdog(container: str) -> asyncio.subprocess.Process:
    """It kills the container's programs when its input closes, and so when this process ends, even
    by SIGKILL. Otherwise an agent would continue, and spend tokens that nobody counts."""
    command = ("exec", "--interactive", "--workdir=/", "--user=0", container)
    script = ("sh", "-c", "read -r _; kill -KILL -1")
    return await asyncio.create_subprocess_exec(
        "docker", *command, *script, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL
    )


async def _is_alive(container: str) -> bool:
    """Checks with a command, since the engine may be slow to notice that a container has died."""
    try:
        await docker("exec", "--workdir=/", "--user=0", container, "bash", "-c", ":")
    except EngineError as error:
        return error.exit_code is None or "executable file not found" in str(error)
    return True

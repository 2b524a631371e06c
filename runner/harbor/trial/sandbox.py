"""What a trial needs of its sandbox beyond Harbor's interface: its folders, ports and pauses."""

import asyncio
import posixpath
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from pathlib import Path, PurePosixPath

from harbor.environments.base import BaseEnvironment
from msgspec.structs import replace

from scoreledger.files import remove_folder
from scoreledger.ledger.trees.trim_to_limits import LeftOut
from scoreledger.runner.environments import saved_system
from scoreledger.runner.environments.bubblewrap.environment import BubblewrapEnvironment
from scoreledger.runner.environments.bubblewrap.network import endpoints_in
from scoreledger.runner.environments.docker.environment import (
    EngineTransfer,
    ManagedDockerEnvironment,
)
from scoreledger.runner.environments.folder_sync import FolderCopy, FolderSync
from scoreledger.runner.environments.transfer import Transfer
from scoreledger.runner.environments.tunnel import Tunnel
from scoreledger.runner.episode.snapshot_source import CopyReport, Warn
from scoreledger.runner.harbor.protocol import TrialRequest
from scoreledger.runner.harbor.trial import agent_cancellation
from scoreledger.runner.harbor.trial.resume_state import TrialProgress
from scoreledger.runner.harbor.trial.usage import MOVED_RECORDS
from scoreledger.runner.traces.files import ARTIFACT

MAX_PAUSE_SEC = 30  # then the processes continue by themselves, in case this one has died
# Begins the scripts below. They spare themselves, and what started them.
_PRELUDE = r"""
exec 2>/dev/null
look() { state=; read -rd '' line < /proc/$1/stat; set -- ${line##*) }; state=$1 parent=$2; }
pid=$$; while [ "$pid" -gt 1 ]; do spared[pid]=1; look $pid; pid=$parent; done"""
# A process is stopped only once its parent has, and continues before it, or a shell would put it in
# the background. One that the agent had stopped stays so.
_STOP = r"""
trap 'kill -CONT $stopped' EXIT
read -rd '' our_group < /proc/$$/cgroup
for round in {1..400}; do
    running=()
    for file in ${marker:+$(grep -las "$marker" /proc/[0-9]*/environ)}; do
        file=${file#/proc/}; agents[${file%/*}]=1
    done
    for folder in /proc/[0-9]*; do
        pid=${folder#/proc/}; look $pid
        [ "$pid" = 1 -o "${spared[pid]}" -o ! "$state" ] && continue
        if [ "$marker" ]; then
            [ "${agents[pid]}${agents[parent]}" ] || continue
        else
            read -rd '' group < $folder/cgroup; [ "$group" = "$our_group" ] || continue
        fi
        agents[pid]=1
        [[ $state == [TtZX] ]] || running[pid]=$parent
    done
    [ ${#running[@]} = 0 ] && break
    for pid in ${!running[@]}; do
        [ "${running[${running[pid]}]}${signalled[pid]}" ] && continue
        signalled[pid]=1 stopped="$pid $stopped"
        kill -STOP $pid || spared[pid]=1
    done
    [ $round -gt 10 ] && sleep 0.005
done
trap - EXIT
[ "$stopped" ] || exit 0
( sleep $longest & trap "kill $!" TERM; wait; kill -CONT $stopped ) </dev/null >/dev/null &
echo "$! $stopped"
"""
_LIST = r"""
for folder in /proc/[0-9]*; do
    pid=${folder#/proc/}; look $pid
    [[ ${spared[pid]} || ${state:-Z} == Z ]] || echo $pid
done
"""

STATE_DIR = "/scoreledger/state"
LOGS = ("/logs/agent", "/logs/artifacts")


class TrialSandbox:
    """Created before the sandbox starts. It can work in any environment through commands alone, and
    has faster and more complete ways for Docker and bubblewrap."""

    def __init__(
        self,
        environment: BaseEnvironment,
        request: TrialRequest,
        progress: TrialProgress,
        warn: Warn,
        *,
        calls_runner: bool,
    ) -> None:
        self.reaches_runner = False
        # A subclass of bubblewrap's may have changed anything, so it counts as any other.
        self.bubblewrap = environment if type(environment) is BubblewrapEnvironment else None
        self._docker = environment if isinstance(environment, ManagedDockerEnvironment) else None
        self._tunnel: Tunnel | None = None
        ours, scratch = self.bubblewrap or self._docker, Path(request.scratch)

        kind = EngineTransfer if self._docker else Transfer
        self.transfer = kind(environment, scratch, request.max_folder_bytes)
        self.pause = SandboxPause(self.transfer, has_own_processes=ours is not None)
        agent_cancellation.install(environment, kills_cancelled_commands=bool(self.bubblewrap))
        if self._docker and calls_runner:
            self._docker.overlay.socket_folder = sockets = scratch / "tunnel"
            sockets.mkdir(exist_ok=True)
            sockets.chmod(0o755)

        folder = saved_system.folder_beside(Path(request.work))
        store = saved_system.SystemStore(environment)
        if self.bubblewrap:
            store = saved_system.FolderStore(self.bubblewrap, folder)
        elif self._docker:
            store = saved_system.ImageStore(self._docker)
        if progress.has_files and not (progress.lists_systems or self._docker):
            progress.systems.append("never saved")
        progress.lists_systems = True
        self.system = saved_system.SavedSystem(store, folder, request.owner, progress.systems, warn)
        if ours:
            ours.before_stop = self.system.wait_until_saved

    @property
    def sidecars(self) -> list[str]:
        return self._docker.sidecars if self._docker else []

    async def open_host_url(self, url: str) -> str | None:
        """Makes a URL on the host's loopback work inside too. Returns the reason if it cannot."""
        if self.bubblewrap:
            await self.bubblewrap.sandbox.open_host_ports(endpoints_in(url))
            obstacle = None
        else:
            folder = self._docker.overlay.socket_folder if self._docker else None
            self._tunnel = self._tunnel or Tunnel(self.transfer.environment, url, folder)
            obstacle = await self._tunnel.open()
        self.reaches_runner = obstacle is None
        return obstacle

    async def list_processes(self) -> set[int] | None:
        with suppress(Exception):  # the sandbox may be gone
            return (
                set(map(int, ((await self.transfer.run(_PRELUDE + _LIST)).stdout or "").split()))
                or None
            )
        return None

    async def close_tunnel(self) -> None:
        if self._tunnel:
            await self._tunnel.close()

    async def open_endpoints(self, settings: object, *, but: str | None) -> None:
        """Opens the host's ports that an agent's settings name. bubblewrap does so by itself for
        a command's variables, but an agent may pass an address on in a file or an argument."""
        if self.bubblewrap and self.bubblewrap.sandbox.is_connected:
            await self.bubblewrap.sandbox.open_host_ports(
                endpoints_in(settings) - endpoints_in(but)
            )

    @property
    def is_offline(self) -> bool:
        """Whether the sandbox is our Docker or bubblewrap, and has no network at all."""
        if self.bubblewrap:
            return not self.bubblewrap.sandbox.is_connected
        return bool(self._docker and self._docker.overlay.is_offline)

    def network_for_installer(self) -> AbstractAsyncContextManager[None]:
        ours = self.bubblewrap or self._docker
        return ours.connected() if ours and self.is_offline else nullcontext()


class SandboxFolders:
    """Copies a sandbox's folders out for a snapshot, and back in for a resume.

    bubblewrap mounts the work and state folders. Elsewhere they are copied: a remote sandbox
    has no mounts, and a container's root would leave files that the user cannot read.
    """

    def __init__(
        self,
        sandbox: TrialSandbox,
        request: TrialRequest,
        progress: TrialProgress,
        records: str | None,
    ) -> None:
        """`records` is the folder in the sandbox where the agent keeps its conversation."""
        self.work = ""  # its path in the sandbox
        self._sandbox = sandbox
        self._transfer = sandbox.transfer
        self._request = request
        self._progress = progress
        self._records = records
        self._session = Path(request.session)
        self._artifact = request.spec.rules and request.spec.rules.artifact
        self._copied: dict[str, Path] = {}  # work and state, unless they are mounted
        self._sync: FolderSync | None = None

    @property
    def paths(self) -> list[str]:
        """What snapshots hold of the sandbox, besides its logs."""
        return [path for path in (self.work, STATE_DIR, self._records, self._artifact) if path]

    def mount(self) -> None:
        """Call it before the sandbox starts."""
        if bubblewrap := self._sandbox.bubblewrap:
            bubblewrap.before_mounts = lambda: self._share_with(bubblewrap)

    def _share_with(self, bubblewrap: BubblewrapEnvironment) -> None:
        """Call it only once the image is built, since its base may set the working directory."""
        self.work, work = work_folder(bubblewrap.workdir), Path(self._request.work)
        if not self._progress.has_files:
            remove_folder(work)
            work.mkdir()
        bubblewrap.share(work, self.work, fill=not self._progress.has_files)
        if self._request.state:
            bubblewrap.share(Path(self._request.state), STATE_DIR)

    async def restore(self) -> None:
        """Call it once the sandbox has started."""
        request, transfer = self._request, self._transfer
        if not self.work:  # nothing is mounted
            self.work = work_folder((await transfer.environment.exec("pwd")).stdout or "/")
            self._copied = {self.work: Path(request.work)}
            await transfer.environment.ensure_dirs([self.work], chmod=False)
            if request.state:
                self._copied[STATE_DIR] = Path(request.state)
                await self._put(Path(request.state), STATE_DIR)
                await transfer.run(f"chmod -R a+rwX {STATE_DIR}")  # the last step had other users
        if not self._progress.has_files:
            return
        if self.work in self._copied:
            await self._put(Path(request.work), self.work)
        for inside in LOGS:
            await self._put(self._on_host(inside), inside)
        if self._records and not self._records.startswith("/logs/agent/"):
            await self._restore_records(self._records)
        if (outside := self._artifact_outside()) and (self._session / ARTIFACT).is_file():
            await transfer.environment.ensure_dirs([posixpath.dirname(outside)], chmod=False)
            await transfer.environment.upload_file(self._session / ARTIFACT, outside)

    async def copy_out(self) -> CopyReport:
        """Raises if the sandbox has died. Any other failure is in the report."""
        sync = self._sync = self._sync or self._new_sync()
        pause = self._sandbox.pause
        try:
            await sync.update(is_paused=pause.is_on)
            if self._artifact_outside():
                await self.copy_artifact_out()
            is_consistent = await sync.are_consistent(is_paused=pause.is_on)
        except Exception:  # a file went, or the image lacks a tool, or its /tmp is full
            await self._check_sandbox()
            if is_consistent := pause.is_on:
                await self._fetch_whole(sync)
        left_out = []
        for copy in sync.copies:
            left_out += [self._in_snapshot(copy, one) for one in copy.left_out]
            if copy.owners is not None:
                self._progress.owners[copy.inside] = copy.owners
        # An empty copy must not take the place of the image's files.
        self._progress.has_files |= sync.copies[0].owners is not None or not self._copied
        return CopyReport(left_out, is_consistent)

    def _new_sync(self) -> FolderSync:
        apart = [self._records] if self._records and not self._records.startswith("/logs/") else []
        copies = [FolderCopy(inside, folder, links=True) for inside, folder in self._copied.items()]
        copies += [FolderCopy(path, self._on_host(path), links=False) for path in (*LOGS, *apart)]
        return FolderSync(self._transfer, copies, self._artifact_outside())

    async def _fetch_whole(self, sync: FolderSync) -> None:
        """The fallback if commands fail: Docker's engine needs none in the container."""
        for copy in sync.copies:
            try:
                await copy.fetch_whole(self._transfer)
            except Exception:  # each environment fails in its own way
                await self._check_sandbox()
                copy.left_out = [LeftOut(path="", why="not copied")]
        if self._artifact_outside():
            await self.copy_artifact_out()

    async def _check_sandbox(self) -> None:
        if (result := await self._transfer.run(":")).return_code:
            raise RuntimeError(f"it runs no command: {result.stderr or result.stdout}")

    def _in_snapshot(self, copy: FolderCopy, one: LeftOut) -> LeftOut:
        """Adds the folder and the path that the file would have had in the snapshot."""
        if copy.inside in self._copied:
            return replace(one, folder="state" if copy.inside == STATE_DIR else "work")
        path = copy.folder.relative_to(self._session) / one.path
        return replace(one, folder="session", path=str(path))

    async def copy_artifact_out(self) -> None:
        if (rules := self._request.spec.rules) and rules.artifact:
            inside = posixpath.join(self.work, rules.artifact)
            limit = rules.max_submission_bytes
            await self._transfer.fetch_file(inside, self._session / ARTIFACT, limit)

    async def _restore_records(self, records: str) -> None:
        """When the agent stops, Harbor moves its records to the logs, and resumes it from there."""
        if any(step.ending is None for step in self._progress.steps.values()):
            await self._put(self._on_host(MOVED_RECORDS), records)
        await self._put(self._on_host(records), records)
        await self._put(self._on_host(records), MOVED_RECORDS)

    def _artifact_outside(self) -> str | None:
        """The artifact's path, if it is not in the work folder."""
        artifact = PurePosixPath(self.work, self._artifact or "")
        return None if artifact.is_relative_to(self.work) else str(artifact)

    def _on_host(self, inside: str) -> Path:
        return copy_on_host(self._session, inside)

    async def _put(self, folder: Path, inside: str) -> None:
        if folder.is_dir() and (inside in self._copied or any(folder.iterdir())):
            await self._transfer.put(folder, inside, self._progress.owners.get(inside, {}))


def copy_on_host(session: Path, inside: str) -> Path:
    return session / "sandbox" / inside.lstrip("/")


def work_folder(workdir: str) -> str:
    workdir = posixpath.normpath(workdir.strip())
    return "/app" if workdir == "/" else workdir


class SandboxPause:
    """Stops the agent's processes for a moment, so that a snapshot's files are of one moment."""

    def __init__(self, transfer: Transfer, *, has_own_processes: bool) -> None:
        """Unless a sandbox is known to hold nothing else, only the agent's commands are stopped:
        a cloud's has the provider's daemon, and another may show the whole host."""
        self._transfer = transfer
        self._marker = "" if has_own_processes else agent_cancellation.TRIAL_MARKER
        self._stopping: asyncio.Task[list[int]] | None = None

    @property
    def is_on(self) -> bool:
        return self._stopping is not None

    async def begin(self) -> None:
        agent_cancellation.may_act.clear()
        self._stopping = self._stopping or asyncio.create_task(self._stop())
        await asyncio.shield(self._stopping)

    async def end(self) -> None:
        stopping, self._stopping = self._stopping, None
        if stopping is None:
            return
        try:
            if pids := await stopping:
                watchdog, *stopped = map(str, pids)
                with suppress(Exception):  # the sandbox may be gone
                    await self._transfer.run(f"kill -CONT {' '.join(stopped)}; kill {watchdog}")
        finally:
            agent_cancellation.may_act.set()

    async def _stop(self) -> list[int]:
        """A failure is harmless: the copy then notices that files have changed."""
        with suppress(Exception):
            settings = f"marker={self._marker} longest={MAX_PAUSE_SEC}"
            printed = (await self._transfer.run(settings + _PRELUDE + _STOP)).stdout or ""
            return [int(word) for word in printed.split() if word.isdecimal()]
        return []

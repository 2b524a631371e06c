"""Copies a sandbox's folders out for a snapshot, and back in for a resume."""

import asyncio
import posixpath
from contextlib import suppress
from pathlib import Path, PurePosixPath

from harbor.environments.base import BaseEnvironment
from msgspec.structs import replace

from scoreledger.files import remove_folder
from scoreledger.ledger.trees.size_limits import LeftOut
from scoreledger.runner.environments.bubblewrap.environment import BubblewrapEnvironment
from scoreledger.runner.environments.folder_sync import FolderCopy, FolderSync
from scoreledger.runner.environments.transfer import Transfer
from scoreledger.runner.episode.sandbox import CopyReport
from scoreledger.runner.harbor.protocol import TrialRequest
from scoreledger.runner.harbor.trial import agent_cancellation
from scoreledger.runner.harbor.trial.progress import TrialProgress
from scoreledger.runner.harbor.trial.usage import MOVED_RECORDS
from scoreledger.runner.traces.files import ARTIFACT

MAX_PAUSE_SEC = 30  # after which they go on by themselves, in case this process has died
# A process is stopped only once its parent has, and goes on before it, or a shell would put it in
# the background. One that the agent had stopped stays so.
_STOP = r"""
exec 2>/dev/null
trap 'kill -CONT $stopped' EXIT
look() { state=; read -rd '' line < /proc/$1/stat; set -- ${line##*) }; state=$1 parent=$2; }
pid=$$; while [ "$pid" -gt 1 ]; do spared[pid]=1; look $pid; pid=$parent; done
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


class SandboxPause:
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
        try:
            if stopping and (pids := await stopping):
                watchdog, *stopped = map(str, pids)
                with suppress(Exception):  # the sandbox may be gone
                    await self._transfer.run(f"kill -CONT {' '.join(stopped)}; kill {watchdog}")
        finally:
            agent_cancellation.may_act.set()

    async def _stop(self) -> list[int]:
        """Where it fails, the files are seen to change all the same."""
        with suppress(Exception):
            settings = f"marker={self._marker} longest={MAX_PAUSE_SEC}"
            printed = (await self._transfer.run(settings + _STOP)).stdout or ""
            return [int(word) for word in printed.split() if word.isdecimal()]
        return []


STATE_DIR = "/scoreledger/state"
_LOGS = ("/logs/agent", "/logs/artifacts")


def as_bubblewrap(environment: BaseEnvironment) -> BubblewrapEnvironment | None:
    """A subclass may have changed anything, so it is treated as any other environment."""
    return environment if type(environment) is BubblewrapEnvironment else None


class SandboxFolders:
    """bubblewrap mounts the work and state folders. Elsewhere they are copied: a remote sandbox
    has no mounts, and a container's root would leave files that the user cannot read."""

    def __init__(self, order: TrialRequest, transfer: Transfer, bookmark: TrialProgress) -> None:
        self.work = ""
        self.records: str | None = None  # where the agent keeps its conversation
        self.gathered = CopyReport()
        is_own = order.spec.isolation in ("bubblewrap", "docker")
        self.pause = SandboxPause(transfer, has_own_processes=is_own)
        self._mirrors: FolderSync | None = None
        self._order = order
        self._transfer = transfer
        self._bookmark = bookmark
        self._session = Path(order.session)
        self._copied: dict[str, Path] = {}

    def mount(self) -> None:
        """Before the sandbox starts."""
        if sandbox := as_bubblewrap(self._transfer.environment):
            self.work, work = _work_folder(sandbox.workdir), Path(self._order.work)
            if not self._bookmark.has_files:
                remove_folder(work)
                work.mkdir()
            sandbox.share(work, self.work, fill=not self._bookmark.has_files)
            if self._order.state:
                sandbox.share(Path(self._order.state), STATE_DIR)

    async def restore(self) -> None:
        order, transfer = self._order, self._transfer
        if not self.work:
            self.work = _work_folder((await transfer.environment.exec("pwd")).stdout or "/")
            self._copied = {self.work: Path(order.work)}
            await transfer.environment.ensure_dirs([self.work], chmod=False)
            if order.state:
                self._copied[STATE_DIR] = Path(order.state)
                await self._put(Path(order.state), STATE_DIR)
                await transfer.run(f"chmod -R a+rwX {STATE_DIR}")  # the last step had other users
        if not self._bookmark.has_files:
            return
        if self.work in self._copied:
            await self._put(Path(order.work), self.work)
        for inside in _LOGS:
            await self._put(self._twin(inside), inside)
        if self.records and not self.records.startswith("/logs/agent/"):
            await self._restore_records(self.records)
        if (outside := self._artifact_outside()) and (self._session / ARTIFACT).is_file():
            await transfer.environment.ensure_dirs([posixpath.dirname(outside)], chmod=False)
            await transfer.environment.upload_file(self._session / ARTIFACT, outside)

    async def gather(self) -> None:
        """Raises where the sandbox has died. Any other failure is told of in `gathered`."""
        mirrors = self._mirrors = self._mirrors or self._new_mirrors()
        try:
            await mirrors.catch_up(is_paused=self.pause.is_on)
            if self._artifact_outside():
                await self.gather_artifact()
            is_consistent = await mirrors.are_consistent(is_paused=self.pause.is_on)
        except Exception:  # a file went, or the image lacks a tool, or its /tmp is full
            await self._check_sandbox()
            if is_consistent := self.pause.is_on:
                await self._fetch_whole(mirrors)
        left_out = []
        for mirror in mirrors.all:
            left_out += [self._placed(mirror, one) for one in mirror.left_out]
            if mirror.owners is not None:
                self._bookmark.owners[mirror.inside] = mirror.owners
        # An empty copy must not take the place of the image's files.
        self._bookmark.has_files |= mirrors.all[0].owners is not None or not self._copied
        self.gathered = CopyReport(left_out, is_consistent)

    def _new_mirrors(self) -> FolderSync:
        apart = [self.records] if self.records and not self.records.startswith("/logs/") else []
        mirrors = [
            FolderCopy(inside, folder, links=True) for inside, folder in self._copied.items()
        ]
        mirrors += [
            FolderCopy(inside, self._twin(inside), links=False) for inside in (*_LOGS, *apart)
        ]
        return FolderSync(self._transfer, mirrors, self._artifact_outside())

    async def _fetch_whole(self, mirrors: FolderSync) -> None:
        """Docker's engine can do that with no command in the container."""
        for mirror in mirrors.all:
            try:
                await mirror.fetch_whole(self._transfer)
            except Exception:  # each environment fails in its own way
                await self._check_sandbox()
                mirror.left_out = [LeftOut(path="", why="not copied")]
        if self._artifact_outside():
            await self.gather_artifact()

    async def _check_sandbox(self) -> None:
        if (result := await self._transfer.run(":")).return_code:
            raise RuntimeError(f"it runs no command: {result.stderr or result.stdout}")

    def _placed(self, mirror: FolderCopy, one: LeftOut) -> LeftOut:
        if mirror.inside in self._copied:
            return replace(one, folder="state" if mirror.inside == STATE_DIR else "work")
        path = mirror.folder.relative_to(self._session) / one.path
        return replace(one, folder="session", path=str(path))

    async def gather_artifact(self) -> None:
        if (rules := self._order.spec.rules) and rules.artifact:
            inside = posixpath.join(self.work, rules.artifact)
            limit = rules.max_submission_bytes
            await self._transfer.fetch_file(inside, self._session / ARTIFACT, limit)

    async def _restore_records(self, records: str) -> None:
        """Harbor moves them to the logs when the agent stops, and resumes it from there."""
        if any(step.ending is None for step in self._bookmark.steps.values()):
            await self._put(self._twin(MOVED_RECORDS), records)
        await self._put(self._twin(records), records)
        await self._put(self._twin(records), MOVED_RECORDS)

    def _artifact_outside(self) -> str | None:
        rules = self._order.spec.rules
        artifact = PurePosixPath(self.work, rules.artifact or "" if rules else "")
        return None if artifact.is_relative_to(self.work) else str(artifact)

    def _twin(self, inside: str) -> Path:
        return self._session / "sandbox" / inside.lstrip("/")

    async def _put(self, folder: Path, inside: str) -> None:
        if folder.is_dir() and (inside in self._copied or any(folder.iterdir())):
            await self._transfer.put(folder, inside, self._bookmark.owners.get(inside, {}))


def _work_folder(workdir: str) -> str:
    workdir = posixpath.normpath(workdir.strip())
    return "/app" if workdir == "/" else workdir

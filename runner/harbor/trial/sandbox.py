"""What a trial needs of its sandbox beyond Harbor's interface, on each kind of environment."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Any

from harbor.agents.base import BaseAgent
from harbor.environments.base import BaseEnvironment

from scoreledger.runner.environments import saved_system
from scoreledger.runner.environments.bubblewrap.environment import BubblewrapEnvironment
from scoreledger.runner.environments.bubblewrap.network import endpoints_in
from scoreledger.runner.environments.docker.environment import (
    SOCKET_FOLDER,
    EngineTransfer,
    ManagedDockerEnvironment,
)
from scoreledger.runner.environments.transfer import Transfer
from scoreledger.runner.environments.tunnel import Tunnel
from scoreledger.runner.episode.sandbox import Warn
from scoreledger.runner.harbor.protocol import TrialRequest
from scoreledger.runner.harbor.trial import agent_cancellation
from scoreledger.runner.harbor.trial.progress import TrialProgress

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


class TrialSandbox:
    """It is made before the sandbox starts. Any environment works by commands alone, and our two
    have faster and more complete ways."""

    def __init__(
        self,
        environment: BaseEnvironment,
        request: TrialRequest,
        progress: TrialProgress,
        warn: Warn,
    ) -> None:
        # A subclass of bubblewrap's may have changed anything, so it counts as any other.
        self.bubblewrap = environment if type(environment) is BubblewrapEnvironment else None
        self._docker = environment if isinstance(environment, ManagedDockerEnvironment) else None
        self._tunnel: Tunnel | None = None
        ours, scratch = self.bubblewrap or self._docker, Path(request.scratch)

        kind = EngineTransfer if self._docker else Transfer
        self.transfer = kind(environment, scratch, request.max_folder_bytes)
        self.pause = SandboxPause(self.transfer, has_own_processes=ours is not None)
        agent_cancellation.install(environment, kills_cancelled_commands=bool(self.bubblewrap))
        if self._docker and request.spec.rules:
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
        """Makes a URL on the host's loopback work inside too. Gives the reason if it cannot."""
        if self.bubblewrap:
            await self.bubblewrap.sandbox.open_host_ports(endpoints_in(url))
            return None
        folder = self._docker.overlay.socket_folder if self._docker else None
        shared = (folder, SOCKET_FOLDER) if folder else None
        self._tunnel = Tunnel(self.transfer.environment, url, shared)
        return await self._tunnel.open()

    async def close_tunnel(self) -> None:
        if self._tunnel:
            await self._tunnel.close()

    async def open_endpoints(self, settings: dict[str, Any], agent: BaseAgent) -> None:
        """Opens the host's ports that an agent's settings name. bubblewrap does so by itself for
        a command's variables, but an agent may pass an address on in a file or an argument."""
        if self.bubblewrap and self.bubblewrap.sandbox.is_connected:
            given = [settings, agent.model_connection.execution_base_url]
            await self.bubblewrap.sandbox.open_host_ports(endpoints_in(given))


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
            printed = (await self._transfer.run(settings + _STOP)).stdout or ""
            return [int(word) for word in printed.split() if word.isdecimal()]
        return []

"""One long-lived bubblewrap sandbox, in which commands run side by side.

Its first process is a shell that starts the jobs that it reads, so a root filesystem needs only
bash. Output comes back through named pipes, in a folder that the sandbox cannot change.
"""

import asyncio
import itertools
import json
import os
import shlex
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from scoreledger.runner.environments.bubblewrap import network, root_emulation
from scoreledger.runner.environments.bubblewrap.cgroups import UNLIMITED, Cgroup, Resources
from scoreledger.runner.environments.bubblewrap.network import Endpoint, HostPorts
from scoreledger.runner.environments.transfer import SandboxError
from scoreledger.system import bubblewrap

EXCHANGE = "/run/exchange"
_FIRST_PROCESS = 'set -m; echo ready; while IFS= read -r -d "" job; do eval "$job"; done'
_KILLED = 137
_GRACE_SEC = 2.0
_PIPE_BYTES = 2**20  # the most that one can hold
_MAX_OUTPUT_BYTES = 16 * 2**20  # of one command; its end is kept
_numbers = itertools.count()  # of commands; two sandboxes may share a folder

type Sink = Callable[[bytes], object]


class Sandbox:
    """`folder` holds its root filesystem, under root/."""

    def __init__(
        self,
        folder: Path,
        mounts: list[str],
        *,
        is_connected: bool,
        limits: Resources = UNLIMITED,
        emulates_root: bool = False,
    ) -> None:
        self.exchange = folder / "exchange"
        self.is_connected = is_connected
        self.held = UNLIMITED  # those of the limits that the kernel holds it to
        self.root = folder / "root"
        self._mounts = mounts
        self._emulates_root = emulates_root
        self._cgroup = Cgroup(limits)
        self._slirp: network.Slirp | None = None
        self._host_ports: HostPorts | None = None
        self._pipes: set[_Pipe] = set()

    async def start(self) -> None:
        if self.is_connected and (problem := network.missing_program()):
            raise SandboxError(problem)
        self.exchange.mkdir(exist_ok=True)
        self.write_network_files()
        self.pid = await self._start_first_process()
        self.held = self._cgroup.hold(self.pid)
        self._host_ports = HostPorts(self.pid)
        if self.is_connected:
            self._slirp = await network.Slirp.connect(self.pid)
            # Cut off, the agent would fail for no fault of its own. A dead sandbox is resumed.
            self._slirp.ended.add_done_callback(lambda _: self._kill())

    def check_alive(self) -> None:
        if self._exit.done():
            raise SandboxError("the sandbox has died")

    async def open_host_ports(self, endpoints: Iterable[Endpoint]) -> None:
        assert self._host_ports
        self.check_alive()
        for endpoint in endpoints:
            await self._host_ports.open(endpoint)

    async def stop(self) -> None:
        """Returns when every process in it has ended."""
        if not hasattr(self, "_exit"):
            return
        self._send("exit")
        await asyncio.wait([self._exit], timeout=_GRACE_SEC)
        self._kill()
        await asyncio.wait([self._exit])
        for pipe in list(self._pipes):
            pipe.close()
        if self._host_ports:
            self._host_ports.close()
        self._cgroup.remove()
        if self._slirp:
            await self._slirp.stop()

    async def run(
        self, command: str, cwd: str, env: Mapping[str, str], stdout: Sink, stderr: Sink
    ) -> int:
        """Background processes keep running. If it is cancelled, its process group is killed."""
        if "\0" in command + cwd + "".join((*env, *env.values())):
            raise ValueError("a command cannot hold a NUL character")
        name, status = next(_numbers), bytearray()
        sinks: dict[str, Sink] = {"out": stdout, "err": stderr, "status": status.extend}
        pipes = [_Pipe(self.exchange / f"{name}.{end}", sinks[end], self._pipes) for end in sinks]
        # Variables are exported, since as arguments other users of the host could read them.
        exports = "".join(f"export {shlex.quote(f'{k}={v}')}; " for k, v in env.items())
        place = f"{EXCHANGE}/{name}"
        self._send(
            f"( echo $BASHPID >&3; {exports}cd -- {shlex.quote(cwd)} && "
            f"bash -c {shlex.quote(command)} 3>&-; echo $? >&3 ) "
            f"3>{place}.status </dev/null >{place}.out 2>{place}.err & disown"
        )
        try:
            await self._until(pipes[-1].closed)
        except asyncio.CancelledError:
            await self._kill_group(status, pipes[-1])
            raise
        finally:
            for pipe in pipes:
                pipe.detach()
        numbers = status.split()
        code = int(numbers[1]) if numbers[1:] and numbers[1].isdigit() else _KILLED
        if code == _KILLED:  # a dying sandbox's commands end before its own end is reported
            await asyncio.wait([self._exit], timeout=_GRACE_SEC)
        self.check_alive()
        return code

    async def _start_first_process(self) -> int:
        """Returns its id on the host."""
        with tempfile.TemporaryFile() as info, tempfile.TemporaryFile() as rules:
            if self._emulates_root:
                os.pwrite(rules.fileno(), root_emulation.seccomp_filter(), 0)
            seccomp = [rules.fileno()] if self._emulates_root else []
            self._process = await asyncio.create_subprocess_exec(
                *self._cgroup.launcher(),
                *("env", "-i", "PATH=/usr/bin:/bin:/usr/local/bin"),
                *(*bubblewrap.isolating_command(), "--info-fd", str(info.fileno())),
                *(("--seccomp", str(rules.fileno())) if seccomp else ()),
                *("--bind", str(self.root), "/", *self._mounts, *bubblewrap.kernel_mounts()),
                *("--ro-bind", str(self.exchange), EXCHANGE, "--chdir", "/", "--as-pid-1"),
                *("bash", "--noprofile", "--norc", "-c", f"exec 2>/dev/null; {_FIRST_PROCESS}"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                pass_fds=[info.fileno(), *seccomp],
                start_new_session=True,  # so that Ctrl-C leaves it until its logs are saved
            )
            self._exit = asyncio.ensure_future(self._process.wait())
            assert self._process.stdout
            if (said := await self._process.stdout.readline()) != b"ready\n":
                raise SandboxError(f"the sandbox did not start: {said.decode(errors='replace')}")
            info.seek(0)
            return int(json.load(info)["child-pid"])

    def _kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()

    async def _until(self, done: asyncio.Future[None], timeout: float | None = None) -> None:
        awaited: list[asyncio.Future[int] | asyncio.Future[None]] = [done, self._exit]
        await asyncio.wait(awaited, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)

    async def _kill_group(self, status: bytearray, pipe: "_Pipe") -> None:
        await self._until(pipe.has_data, _GRACE_SEC)
        if (leader := status.partition(b"\n")[0]).isdigit():
            self._send(f"kill -KILL -- -{int(leader)}")
            await self._until(pipe.closed, _GRACE_SEC)

    def _send(self, job: str) -> None:
        assert self._process.stdin
        if not self._process.stdin.is_closing():
            self._process.stdin.write(job.encode(errors="surrogateescape") + b"\0")

    def write_network_files(self) -> None:
        (self.root / "etc").mkdir(exist_ok=True)
        for name, text in network.files(is_connected=self.is_connected).items():
            (inside := self.root / "etc" / name).unlink(missing_ok=True)
            inside.write_text(text)


def keep_tail(kept: bytearray) -> Sink:
    def keep(data: bytes) -> None:
        kept.extend(data)
        del kept[:-_MAX_OUTPUT_BYTES]

    return keep


def check_mount_points(root: Path, mounts: list[str]) -> None:
    """Checks a root that a task or an agent may have changed. A start writes there, and would
    follow a link."""
    targets = [word for word, after in itertools.pairwise([*mounts, "--"]) if after[:2] == "--"]
    for target in map(Path, (*targets, "/etc", "/proc", "/dev", EXCHANGE)):
        for part in (*reversed(target.parents), target):
            if part.is_absolute() and os.path.islink(f"{root}{part}"):
                raise RuntimeError(f"{part} has become a link")


class _Pipe:
    def __init__(self, path: Path, sink: Sink, open_pipes: set["_Pipe"]) -> None:
        os.mkfifo(path)
        self._path = path
        self._sink = sink
        self._open_pipes = open_pipes
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self._loop = asyncio.get_running_loop()
        self.has_data: asyncio.Future[None] = self._loop.create_future()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._loop.add_reader(self._descriptor, self._read)
        open_pipes.add(self)

    def detach(self) -> None:
        """Reads the output so far. Later output is dropped, so that its writer gets no SIGPIPE."""
        if not self.closed.done():
            self._read()
        self._sink = len
        self._path.unlink()

    def close(self) -> None:
        self._loop.remove_reader(self._descriptor)
        os.close(self._descriptor)
        self._open_pipes.discard(self)
        self.closed.set_result(None)

    def _read(self) -> None:
        with suppress(BlockingIOError):
            if not (data := os.read(self._descriptor, _PIPE_BYTES)):
                self.close()
                return
            self._sink(data)
            if not self.has_data.done():
                self.has_data.set_result(None)

"""Limits a sandbox to its task's CPU and memory, where the kernel lets this user do so.

The limits need a cgroup that you may create, or `systemd-run`. `doctor` shows which ones this
machine can enforce. An episode logs them as `held_cpus` and `held_memory_mb` in `setup.resolved`,
with null for one that was not enforced. To require a limit, give
`--env-arg cpu_enforcement_policy=limit` or `memory_enforcement_policy=limit`.
"""

import itertools
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

_PREFIX = "scoreledger-"
_PERIOD_USEC = 100_000
_MIB = 2**20
_numbers = itertools.count()


class Resources(NamedTuple):
    """Limits on CPU and memory. None means no limit."""

    cpus: float | None = None
    memory_mb: int | None = None


UNLIMITED = Resources()


class Cgroup:
    """A child of our own cgroup where we may make one, and otherwise a scope of systemd's."""

    def __init__(self, wanted: Resources) -> None:
        self._wanted = wanted
        self._folders: set[Path] = set()

    def launcher(self) -> list[str]:
        """The prefix for the sandbox's command. It needs our environment variables."""
        cpus, memory_mb = self._wanted
        needs_scope = (cpus or memory_mb) and not (_parent("cpu") or _parent("memory"))
        if not needs_scope or not (scope := _systemd_scope()):
            return []
        limits = [f"CPUQuota={max(1, round(cpus * 100))}%"] if cpus else []
        limits += [f"MemoryMax={memory_mb}M", "MemorySwapMax=0"] if memory_mb else []
        return [*scope, *(f"--property={limit}" for limit in limits), "--"]

    def hold(self, pid: int) -> Resources:
        """Call it before the process has children. Returns the limits that are in force."""
        name = f"{_PREFIX}{os.getpid()}-{next(_numbers)}"
        for controller, limit in zip(("cpu", "memory"), self._wanted, strict=True):
            if limit and (parent := _parent(controller)):
                _remove_abandoned(parent)
                self._folders.add(folder := parent / name)
                with suppress(OSError):  # what is not held is logged as such
                    # The process goes below the limit, where no mount of its own can show it.
                    (folder / "sandbox").mkdir(parents=True, exist_ok=True)
                    _write_limit(folder, controller, limit)
                    (folder / "sandbox" / "cgroup.procs").write_text(str(pid))
        cpus, memory_mb = self._wanted
        return Resources(
            cpus and _shown(pid, "cpu", cpus), memory_mb and _shown(pid, "memory", memory_mb)
        )

    def remove(self) -> None:
        """Call it once the processes have ended. systemd removes a scope by itself."""
        for folder in self._folders:
            _remove(folder)


def not_holdable() -> list[str]:
    """Which of "CPU" and "memory" this machine cannot limit."""
    group = Cgroup(Resources(cpus=0.01, memory_mb=64))
    command = [*group.launcher(), "/bin/sh", "-c", "echo; read _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        held = group.hold(process.pid) if process.stdout.readline() else UNLIMITED
    group.remove()
    return [name for name, limit in zip(("CPU", "memory"), held, strict=True) if not limit]


def _write_limit(folder: Path, controller: str, limit: float) -> None:
    """Writes the files of whichever cgroup version this kernel has."""
    if controller == "cpu":
        quota = max(1000, round(limit * _PERIOD_USEC))
        values = {"cpu.max": f"{quota} {_PERIOD_USEC}", "cpu.cfs_quota_us": str(quota)}
    else:
        files = ("memory.max", "memory.limit_in_bytes", "memory.memsw.limit_in_bytes")
        values = dict.fromkeys(files, f"{int(limit)}M") | {"memory.swap.max": "0"}
    for name, value in values.items():
        if (folder / name).exists():
            (folder / name).write_text(value)


def _shown[T: float](pid: int, controller: str, wanted: T) -> T | None:
    """Returns `wanted` if one of the process's own cgroups has that limit."""
    ours, theirs = _folder_of(os.getpid(), controller), _folder_of(pid, controller)
    if ours is None or theirs is None:
        return None
    for folder in (theirs, theirs.parent):
        if not ours.is_relative_to(folder) and any(
            abs(limit - wanted) <= 0.01 for limit in _limits_in(folder, controller)
        ):
            return wanted
    return None


def _limits_in(folder: Path, controller: str) -> Iterator[float]:
    def number(name: str, place: int = 0) -> int:
        return int((folder / name).read_text().split()[place])

    if controller == "memory":
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # it is the other version's, or says "max"
                yield number(name) / _MIB
        return
    with suppress(OSError, ValueError):
        yield number("cpu.max") / number("cpu.max", 1)
    with suppress(OSError):
        yield number("cpu.cfs_quota_us") / number("cpu.cfs_period_us")


def _parent(controller: str) -> Path | None:
    """Our own cgroup, if we may give a child of it that controller's limit."""
    folder = _folder_of(os.getpid(), controller)
    if folder is None or not os.access(folder, os.W_OK):
        return None
    handed_down = folder / "cgroup.subtree_control"  # only version 2 has it
    if handed_down.exists() and controller not in handed_down.read_text().split():
        return None
    return folder


def _folder_of(pid: int, controller: str) -> Path | None:
    """The process's cgroup in version 1's hierarchy of that controller, or else in version 2's."""
    with suppress(OSError):
        rows = [line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()]
        paths = {name: Path(path) for _, names, path in rows for name in names.split(",")}
        kind, path = (
            ("cgroup", paths[controller]) if controller in paths else ("cgroup2", paths.get(""))
        )
        for line in Path("/proc/self/mountinfo").read_text().splitlines():
            mount, _, source = line.partition(" - ")
            (root, place), (found, *_, options) = mount.split()[3:5], source.split()
            is_its = found == kind and (kind == "cgroup2" or controller in options.split(","))
            if is_its and path and path.is_relative_to(root):
                return place / path.relative_to(root)
    return None


@cache
def _systemd_scope() -> list[str] | None:
    if not (program := shutil.which("systemd-run")):
        return None
    # In a scope that is not delegated, systemd ends all once the kernel has killed one for memory.
    command = [program, "--scope", "--quiet", "--collect", "--property=Delegate=yes"]
    command += ["--user"] if os.geteuid() else []
    attempt = subprocess.run([*command, "true"], stdin=subprocess.DEVNULL, capture_output=True)
    return None if attempt.returncode else command


def _remove_abandoned(parent: Path) -> None:
    """Removes the empty cgroups of a process that was killed."""
    for folder in parent.glob(f"{_PREFIX}*-*"):
        if not Path("/proc", folder.name.split("-")[1]).exists():
            _remove(folder)


def _remove(folder: Path) -> None:
    for inner, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):
            os.rmdir(inner)

"""Benchmarks: sets of tasks at a pinned commit, downloaded to the user's cache on first use.

`scoreledger list` shows each benchmark's size, licence and needs, and `tasks/benchmarks.toml` its
source. Their own verifiers grade them, so their rewards are `reported`.

Tasks are fetched with `git` into `~/.cache/scoreledger/benchmarks`, which you may delete. Run an
interrupted fetch again to get the rest. `SCORELEDGER_MIRROR` names a git URL or folder with the
pinned commit of a built-in benchmark. To mirror all of GitHub, use git's `url.<base>.insteadOf`.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import batched
from pathlib import Path, PurePosixPath
from typing import Annotated

import msgspec
from msgspec import Meta

from scoreledger.errors import InputError, ScoreledgerError
from scoreledger.files import SettingsFile, remove_folder, replace_file, user_cache, user_path
from scoreledger.ledger.canonical_json import digest
from scoreledger.system import locks

FILE_NAME = "benchmarks.toml"
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_TASKS_AT_ONCE = 25
_MOST_FAILURES = 3  # more of them mean that the repository is gone
_GIT_SETTINGS = (
    # A task's digest must not depend on the user's settings.
    *("core.autocrlf=false", "core.eol=lf", f"core.attributesFile={os.devnull}"),
    *("core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false", "protocol.version=2"),
    *("fetch.negotiationAlgorithm=noop", "http.lowSpeedLimit=1", "http.lowSpeedTime=60"),
)
# Those that a git hook inherits, and that would turn these commands on the user's repository.
_GIT_PLACES = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|COMMON_DIR|NAMESPACE)")
_LOCAL_SERVER = "git -c uploadpack.allowFilter=true upload-pack"
_LFS_POINTER = b"version https://git-lfs"

type _Choose = Callable[[list[str]], list[str]]  # from the names of all its tasks


class Pin(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    commit: str
    folder: str = ""  # that holds the tasks' folders


class Benchmark(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One table of a benchmarks.toml.

    To add your own benchmark, give it a table such as `[my-benchmark]` in
    `./tasks/benchmarks.toml`:

    - `repository`: a git URL, or a folder relative to this file.
    - `commit`: all 40 digits.
    - `folder` (the repository's top): where the tasks' folders are.
    - `copies`: the `commit` and `folder` of copies that a mirror may have instead.
    - `description`, `tasks` (their number), `licence`, `needs`: optional, for `list`.
    """

    repository: Annotated[str, Meta(min_length=1)]
    commit: str
    folder: str = ""
    copies: tuple[Pin, ...] = ()  # in other repositories, which only a mirror is asked for
    description: str = ""
    tasks: Annotated[int, Meta(ge=1)] | None = None
    licence: str = ""
    needs: str = ""

    @property
    def pins(self) -> list[Pin]:
        return [Pin(self.commit, self.folder), *self.copies]


def read_benchmarks(path: Path) -> dict[str, Benchmark]:
    if not path.is_file():
        return {}
    file, found = SettingsFile.read(path), {}
    for written, table in file.data.items():
        if not (_NAME.fullmatch(name := written.strip().lower()) and isinstance(table, dict)):
            raise file.error(written, "start each benchmark with its name, as in [my-benchmark]")
        given = file.convert(table, Benchmark, written)
        own, *copies = (_checked_pin(pin, file, written) for pin in given.pins)
        beside = path.parent / user_path(given.repository)
        found[name] = msgspec.structs.replace(
            given,
            repository=str(beside) if beside.exists() else given.repository,
            commit=own.commit,
            folder=own.folder,
            copies=tuple(copies),
        )
    return found


class CachedBenchmark:
    """A benchmark in the user's cache, where each task is whole or absent.

    Beside the tasks, `.names` lists all that there are, and `.limit` holds `fetch --limit`.
    """

    def __init__(self, name: str, benchmark: Benchmark, mirror: str | None) -> None:
        self._mirror = mirror
        self.name = name
        self.benchmark = benchmark
        self._home = user_cache() / "benchmarks" / name

    @property
    def pin(self) -> Pin:
        """The pin that its tasks came from. A benchmark never mixes two pins."""
        begun = (pin for pin in self.benchmark.pins if (self._folder(pin) / ".names").exists())
        return next(begun, self.benchmark.pins[0])

    @property
    def folder(self) -> Path:
        return self._folder(self.pin)

    @property
    def names(self) -> list[str]:
        """Empty until the first fetch."""
        with suppress(FileNotFoundError):
            return (self.folder / ".names").read_text("utf-8").splitlines()
        return []

    @property
    def limit(self) -> int | None:
        with suppress(FileNotFoundError, ValueError):
            return int((self.folder / ".limit").read_text())
        return None

    def fetched(self) -> dict[str, Path]:
        folder = self.folder
        return {name: folder / name for name in self.names if (folder / name).is_dir()}

    def whole(self) -> list[Path]:
        """The tasks that its bare name stands for."""
        tasks = self.tasks(lambda names: names[: self.limit])
        if len(tasks) < len(self.names):
            _say(
                f"warning: {self.name} means only the first {len(tasks)} of its {len(self.names)} "
                f"tasks, as --limit chose; `scoreledger fetch {self.name}` gets them all"
            )
        return tasks

    def set_limit(self, limit: int | None) -> None:
        replace_file(self.folder / ".limit", str(limit or "").encode())

    def tasks(self, choose: _Choose, mirror: str | None = None) -> list[Path]:
        """Downloads the tasks that are missing."""
        if self._lacks_any(choose):
            with self._drafts() as drafts:
                if self._lacks_any(choose):  # another process may have brought them meanwhile
                    checkout = self._check_out(mirror or self._mirror, drafts)
                    self._download(checkout, choose(checkout.tasks), drafts)
        folder = self.folder
        return [folder / name for name in choose(self.names)]

    def _lacks_any(self, choose: _Choose) -> bool:
        return not self.names or not self.fetched().keys() >= set(choose(self.names))

    def _folder(self, pin: Pin) -> Path:
        return self._home / f"{pin.commit[:12]}-{digest([pin.commit, pin.folder])[:8]}"

    @contextmanager
    def _drafts(self) -> Iterator[Path]:
        """A folder for downloads that are under way, with the lock on this benchmark."""
        self._home.mkdir(parents=True, exist_ok=True)
        if (lock := locks.acquire(self._home / "lock", wait=False)) is None:
            _say(f"waiting for another fetch of {self.name}")
            lock = locks.acquire(self._home / "lock")
        assert lock is not None
        try:
            # Under a new name each time, since the git of a killed fetch may still be writing.
            yield Path(tempfile.mkdtemp(prefix="draft-", dir=self._home))
        finally:
            for draft in self._home.glob("draft-*"):
                remove_folder(draft)
            os.close(lock)

    def _check_out(self, mirror: str | None, drafts: Path) -> "_Checkout":
        own, *copies = self.benchmark.pins
        repository = os.path.expanduser(mirror) if mirror else self.benchmark.repository
        shown, errors = without_credentials(repository), []
        _say(f"fetching {self.name} from {shown}")
        for pin in [self.pin] if self.names else [own, *(copies if mirror else ())]:
            try:
                checkout = _Checkout(repository, pin, Path(tempfile.mkdtemp(dir=drafts)))
            except _GitError as error:
                errors.append(error)
                continue
            if not checkout.tasks:
                raise InputError(
                    f"{shown} has no folder with a task.toml in {pin.folder or 'its top'} at "
                    f"{pin.commit[:12]}: fix the `folder` of {self.name} in benchmarks.toml"
                )
            if pin != own:
                _say(f"{self.name} comes from a copy, at {pin.commit[:12]}, not from the original")
            self._folder(pin).mkdir(exist_ok=True)
            replace_file(self._folder(pin) / ".names", "\n".join(checkout.tasks).encode())
            return checkout
        fix = "check the network, or give `fetch` a --mirror that has it"
        raise ScoreledgerError(
            f"cannot get commit {self.pin.commit[:12]} from {shown} ({errors[0]}): {fix}"
        )

    def _download(self, checkout: "_Checkout", wanted: list[str], drafts: Path) -> None:
        folder, failures = self.folder, list[str]()
        missing = [name for name in wanted if not (folder / name).is_dir()]
        done = len(wanted) - len(missing)
        for batch in batched(missing, _TASKS_AT_ONCE):
            checkout.download(batch)
            for name in batch:
                try:
                    checkout.write(name, drafts / name)
                except _GitError as error:
                    failures.append(f"{name} ({error})")
                    if len(failures) == _MOST_FAILURES:
                        raise self._incomplete(failures, done, wanted) from error
                else:
                    (drafts / name).rename(folder / name)
                    done += 1
            _say(f"{self.name}: {done} of {len(wanted)}")
        if failures:
            raise self._incomplete(failures, done, wanted)

    def _incomplete(self, failures: list[str], done: int, wanted: list[str]) -> ScoreledgerError:
        return ScoreledgerError(
            f"cannot fetch {', '.join(failures)}: {done} of {len(wanted)} tasks of {self.name} "
            "are here, so run this again for the rest, or try another mirror"
        )


class _GitError(ScoreledgerError):
    """Its text is git's message."""


class _Checkout:
    """One commit of a git repository, of which only the files asked for are downloaded."""

    def __init__(self, repository: str, pin: Pin, scratch: Path) -> None:
        self._pin = pin
        self._git_dir = scratch
        self._blobs: dict[str, list[str]] = defaultdict(list)  # by task
        self._git("init", "--bare", "--template=")
        if is_local := os.path.exists(repository):
            repository = Path(repository).resolve().as_uri()
        self._git("remote", "add", "--", "origin", repository)
        if is_local or repository.startswith("file://"):
            self._git("config", "remote.origin.uploadpack", _LOCAL_SERVER)
        self._fetch("--depth=1", "origin", pin.commit)
        self.tasks = self._find_tasks()

    def download(self, tasks: Iterable[str]) -> None:
        """Only saves round trips: `write` fetches what is still missing, or says why not."""
        wanted = "".join(f"{blob}\n" for task in tasks for blob in self._blobs[task])
        with suppress(_GitError):
            self._fetch("--stdin", "origin", given=wanted)

    def write(self, task: str, folder: Path) -> None:
        folder.mkdir()
        (self._git_dir / "index").unlink(missing_ok=True)
        tree = f"{self._pin.commit}:{self._pin.folder}/{task}".replace(":/", ":", 1)
        self._git(f"--work-tree={folder}", "read-tree", "--reset", "-u", tree)
        for path in folder.rglob("*"):
            if path.is_file() and not path.is_symlink():
                with path.open("rb") as file:
                    if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                        raise _GitError(f"{path.name} is kept in Git LFS, and was not downloaded")
                    os.fsync(file.fileno())

    def _find_tasks(self) -> list[str]:
        try:
            listing = self._git("ls-tree", "-r", "-z", f"{self._pin.commit}:{self._pin.folder}")
        except _GitError:  # there is no such folder
            return []
        tasks = []
        for entry in filter(None, listing.split("\0")):
            facts, _, path = entry.partition("\t")
            (_, kind, blob), (task, _, rest) = facts.split(), path.partition("/")
            if kind == "blob":
                self._blobs[task].append(blob)
            if rest == "task.toml" and task.isprintable() and not task.startswith(("_", ".")):
                tasks.append(task)
        return sorted(tasks)

    def _fetch(self, *arguments: str, given: str = "") -> None:
        self._git("fetch", "--quiet", "--no-tags", "--filter=blob:none", *arguments, given=given)

    def _git(self, *arguments: str, given: str = "") -> str:
        settings = [word for setting in _GIT_SETTINGS for word in ("-c", setting)]
        env = {name: value for name, value in os.environ.items() if not _GIT_PLACES.fullmatch(name)}
        try:
            done = subprocess.run(
                ["git", f"--git-dir={self._git_dir}", *settings, *arguments],
                input=given.encode(),
                capture_output=True,
                env=env | {"GIT_TERMINAL_PROMPT": "0"},
            )
        except FileNotFoundError as error:
            raise InputError("benchmarks are fetched with git, so install it") from error
        if done.returncode:
            said = _first_error(done.stderr.decode(errors="replace"))
            raise _GitError(without_credentials(said))
        return os.fsdecode(done.stdout)


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def _first_error(stderr: str) -> str:
    found = re.search(r"(?m)^(?:remote: )?(?:fatal|error): (.*\S)", stderr)
    return (found[1] if found else " ".join(stderr.split()))[:300] or "git failed"


def _checked_pin(pin: Pin, file: SettingsFile, name: str) -> Pin:
    if not _COMMIT.fullmatch(commit := pin.commit.strip().lower()):
        raise file.error(f"{name}.commit", "give all 40 digits, as `git rev-parse HEAD` prints")
    parts = PurePosixPath(pin.folder.strip().replace("\\", "/").strip("/")).parts
    return Pin(commit, "/".join(parts))


def _say(line: str) -> None:
    """Prints from Python too, where a download would otherwise look like a hang."""
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)

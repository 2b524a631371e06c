"""One commit of a git repository, of which only the files that are asked for are downloaded."""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from scoreledger.errors import InputError, ScoreledgerError


class Pin(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    commit: str
    folder: str = ""  # that holds the tasks' folders


_SETTINGS = (
    # A task's digest must not depend on the user's settings.
    *("core.autocrlf=false", "core.eol=lf", f"core.attributesFile={os.devnull}"),
    *("core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false", "protocol.version=2"),
    *("fetch.negotiationAlgorithm=noop", "http.lowSpeedLimit=1", "http.lowSpeedTime=60"),
)
# Those that a git hook inherits, and that would turn these commands on the user's repository.
_PLACES = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|COMMON_DIR|NAMESPACE)")
_LOCAL_SERVER = "git -c uploadpack.allowFilter=true upload-pack"
_LFS_POINTER = b"version https://git-lfs"


class GitError(ScoreledgerError):
    """With what git said."""


class Checkout:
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
        """It only saves round trips: `write` gets what is still missing, or says why it cannot."""
        wanted = "".join(f"{blob}\n" for task in tasks for blob in self._blobs[task])
        with suppress(GitError):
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
                        raise GitError(f"{path.name} is kept in Git LFS, and did not come")
                    os.fsync(file.fileno())

    def _find_tasks(self) -> list[str]:
        tasks = []
        listing = ""
        with suppress(GitError):  # there is no such folder
            listing = self._git("ls-tree", "-r", "-z", f"{self._pin.commit}:{self._pin.folder}")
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
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        env = {name: value for name, value in os.environ.items() if not _PLACES.fullmatch(name)}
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
            raise GitError(without_credentials(_complaint(done.stderr.decode(errors="replace"))))
        return os.fsdecode(done.stdout)


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def _complaint(said: str) -> str:
    found: list[str] = re.findall(r"(?m)^(?:remote: )?(?:fatal|error): (.*\S)", said)
    return [*found, " ".join(said.split()) or "git failed"][0][:300]

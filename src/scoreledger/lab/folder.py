"""The folder of a lab: where it keeps what."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from scoreledger.errors import InputError, VerificationError
from scoreledger.files import decode_text, read_text, user_path
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.public_keys import PublicKey
from scoreledger.ledger.store.names import EVENTS


@dataclass(frozen=True)
class LabFolder:
    root: Path
    needs_trust: ClassVar[bool] = True  # since someone else may have made the folder

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "LabFolder":
        if "://" in str(location):
            raise InputError(f"a folder is needed here, and {location} is a URL")
        root = user_path(location).resolve()
        if root.exists() and not root.is_dir():
            raise InputError(
                f"the lab {location} is a file: name a folder. A bundle can only be read, "
                "or restored with `import`"
            )
        return cls(root)

    @property
    def location(self) -> str:
        """The lab as --lab names it."""
        return str(self.root)

    @property
    def store(self) -> Path:
        return self.root / "store"

    @property
    def store_lock(self) -> Path:
        """The server's lock file. It stays empty, and is never created again."""
        return self.store / "lock"

    @property
    def store_drafts(self) -> Path:
        """What `gc` is writing. Disposable once it has ended."""
        return self.store / "drafts"

    @property
    def next_log(self) -> Path:
        """A complete stream of events that is about to replace the store's."""
        return self.store / "next-log"

    @property
    def private_key(self) -> Path:
        return self.root / "judge.key"

    @property
    def next_key(self) -> Path:
        """The private key that a rotation is about to put in force."""
        return self.root / "judge.key.next"

    @property
    def withheld(self) -> Path:
        """Marks a lab that was restored without hidden data."""
        return self.root / "withheld"

    @property
    def public_key(self) -> Path:
        return self.root / "judge.pub"

    @property
    def checkpoint(self) -> Path:
        return self.root / "checkpoint"

    @property
    def cache(self) -> Path:
        """Tables derived from the log. Disposable at any time."""
        return self.root / "cache"

    @property
    def projections(self) -> Path:
        """The user's own tables and failure rules."""
        return self.root / "projections"

    @property
    def damaged(self) -> Path:
        """Copies of store blocks that the server would cut short."""
        return self.root / "damaged"

    @property
    def run(self) -> Path:
        """Locks, credentials and service logs. Disposable while the lab is idle."""
        return self.root / "run"

    @property
    def scorers(self) -> Path:
        return self.run / "scorers"

    @property
    def all_work(self) -> Path:
        return self.root / "work"

    @property
    def all_logs(self) -> Path:
        return self.root / "logs"

    def work(self, episode_id: str) -> Path:
        return self.all_work / episode_id

    def logs(self, episode_id: str) -> Path:
        return self.all_logs / episode_id

    def imported_from(self, job_key: str) -> Path:
        """Names where an imported job is. That stays off the log, since a path can be private."""
        return self.root / "imported" / job_key

    def epoch_lock(self, token_hash: str) -> Path:
        """Held by the epoch's runner, so that the judge can tell a dead one from a slow one."""
        return self.run / f"epoch-{token_hash[:32]}.lock"

    def stream(self, name: str) -> Path:
        """Where the server keeps the stream. $G is the account of a server that declares none."""
        return self.store / "jetstream" / "$G" / "streams" / name

    def index(self, stream: str) -> Path:
        """The server can rebuild it, by reading all the blocks."""
        return self.stream(stream) / "msgs" / "index.db"

    def blocks(self, stream: str) -> list[Path]:
        """The files with its messages, oldest first."""
        found = self.stream(stream).glob("msgs/*.blk")
        return sorted(found, key=lambda block: (len(block.name), block.name))

    def log_blocks(self) -> list[Path]:
        return self.blocks(EVENTS)

    def exists(self) -> bool:
        """Whether anything was ever signed here."""
        if self.checkpoint.exists():
            return True
        return any(block.lstat().st_size for block in self.store.glob("**/msgs/*.blk"))

    def must_exist(self) -> None:
        if not self.exists():
            raise InputError(
                f"there is no lab at {self.root}: name one with --lab, or run something first"
            )

    def private_folders(self) -> tuple[Path, ...]:
        return self.run, self.store, self.all_logs

    def create(self) -> None:
        """Creates it closed to other users. An existing folder may hold other things, so then only
        the lab's own parts are closed."""
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            for private in self.private_folders():
                private.mkdir(mode=0o700, exist_ok=True)
            for private in (*self.private_folders(), self.cache, self.all_work):
                _close_to_others(private)
        except (PermissionError, NotADirectoryError, FileNotFoundError, FileExistsError) as error:
            raise InputError(
                f"cannot use {self.root} as a lab ({error.strerror}): name a writable folder"
            ) from error

    def read_public_key(self) -> PublicKey:
        try:
            return PublicKey.parse(read_text(self.public_key))
        except ValueError as error:
            raise VerificationError(
                f"{self.public_key} is missing or damaged: restore it, or delete it to have it "
                f"written again from {self.private_key.name}"
            ) from error

    def read_checkpoint(self) -> Note | None:
        try:
            note = decode_text(self.checkpoint.read_bytes(), "replace")
        except FileNotFoundError:
            return None
        return Note.parse(note.replace("\r\n", "\n"), str(self.checkpoint))


def _close_to_others(folder: Path) -> None:
    """Copying or unpacking a lab can make its folders readable by others."""
    with suppress(OSError):  # it is not there, or not ours to change
        if not folder.is_symlink() and folder.stat().st_mode & 0o077:
            folder.chmod(0o700)


class TemporaryLab(LabFolder):
    """A lab that this process has made for its own use."""

    needs_trust = False

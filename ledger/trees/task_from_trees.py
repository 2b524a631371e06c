"""A task's files, put together again from its trees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from scoreledger.errors import VerificationError
from scoreledger.ledger.events import TaskVersion
from scoreledger.ledger.salted_payloads import PayloadReader
from scoreledger.ledger.trees.file_names import decode_name, encode_name
from scoreledger.ledger.trees.manifest import PIECE_BYTES, Entry, read_manifest
from scoreledger.ledger.trees.restore import restore_entries

MAX_FILES = 20_000
MAX_BYTES = 4 * 2**30


def task_digest(hashes: Mapping[str, str]) -> str:
    """Computed from the hash of each file's content, by its path."""
    listing = "".join(f"{hashes[path]} {encode_name(path)}\n" for path in sorted(hashes))
    return sha256(listing.encode()).hexdigest()


def hidden_digest(pieces: Mapping[str, Sequence[str]]) -> str:
    """Computed from the refs of each hidden file's pieces, by its path. The refs are salted."""
    return task_digest({path: ",".join(refs) for path, refs in pieces.items()})


def salted_digest(open_digest: str, hidden: str) -> str:
    """A task's, from the digest of all but its hidden files, and the digest of those."""
    return sha256(f"{open_digest} {hidden}".encode()).hexdigest()


@dataclass(frozen=True)
class TaskFiles:
    entries: dict[str, Entry]  # by encoded path
    readers: dict[str, PayloadReader]  # by the ref of each piece

    @classmethod
    async def of(
        cls,
        task: TaskVersion,
        blobs: PayloadReader,
        hidden: PayloadReader,
        *,
        with_hidden: bool = True,
    ) -> "TaskFiles":
        """The trees may be a stranger's, so they must be such as a task's folder gives."""
        files = cls({}, {})
        secret = task.hidden_tree if with_hidden else None
        is_split = task.public_tree or task.private_tree or task.hidden_tree
        parts = [(task.public_tree, blobs), (task.private_tree, hidden), (secret, hidden)]
        for tree, payloads in parts if is_split else [(task.setup_tree, blobs)]:
            for entry in await read_manifest(tree, payloads.get):
                known = files.entries.setdefault(entry.path, entry)
                is_clash = known is not entry and "file" in (known.kind, entry.kind)
                is_padded = len(entry.pieces) != -(-entry.size // PIECE_BYTES)
                if entry.kind == "link" or is_clash or is_padded:
                    raise VerificationError(f"a task's tree has a bad entry for {entry.path!r}")
                files.readers.update(dict.fromkeys(entry.pieces, payloads))
        sizes = [entry.size for entry in files.entries.values() if entry.kind == "file"]
        if len(sizes) > MAX_FILES or sum(sizes) > MAX_BYTES:
            raise VerificationError(f"a task has over {MAX_FILES:,} files or {MAX_BYTES >> 30} GiB")
        return files

    async def hashes(self) -> dict[str, str]:
        files = [entry for entry in self.entries.values() if entry.kind == "file"]
        return {decode_name(entry.path): await self.hash_of(entry) for entry in files}

    async def hash_of(self, entry: Entry) -> str:
        content = sha256()
        for piece in entry.pieces:
            content.update(await self.piece(piece))
        return content.hexdigest()

    @property
    def redacted(self) -> set[str]:
        """The paths of the files that `restore` leaves out."""
        return {
            path
            for path, entry in self.entries.items()
            if any(piece in self.readers[piece].redacted for piece in entry.pieces)
        }

    async def restore(self, folder: Path) -> None:
        in_order = [self.entries[path] for path in sorted(self.entries.keys() - self.redacted)]
        await restore_entries(in_order, self.piece, folder)

    async def piece(self, ref: str) -> bytes:
        if len(content := await self.readers[ref].get(ref)) > PIECE_BYTES:
            raise VerificationError(f"blob {ref} is too large for a piece of a file")
        return content


async def open_digest(task: TaskVersion, blobs: PayloadReader, hidden: PayloadReader) -> str:
    """The digest of all but the hidden files."""
    files = await TaskFiles.of(task, blobs, hidden, with_hidden=False)
    return task_digest(await files.hashes())


async def has_its_digest(
    task: TaskVersion, blobs: PayloadReader, hidden: PayloadReader, *, is_withheld: bool
) -> bool:
    files = await TaskFiles.of(task, blobs, hidden, with_hidden=not is_withheld)
    if not files.entries:  # an imported or a simulated episode has none
        return True
    if task.hidden_digest is None:
        return task_digest(await files.hashes()) == task.task_digest
    if not is_withheld:
        entries = await read_manifest(task.hidden_tree, hidden.get)
        pieces = {decode_name(one.path): one.pieces for one in entries if one.kind == "file"}
        if hidden_digest(pieces) != task.hidden_digest:
            return False
    shown = await open_digest(task, blobs, hidden)
    return salted_digest(shown, task.hidden_digest) == task.task_digest

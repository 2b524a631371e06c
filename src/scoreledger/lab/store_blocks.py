"""The files in which nats-server keeps a stream's messages, read and cut down while it is stopped.

The streams deny deletes, and to copy them would need room that a full disk lacks. But each message
in a block has a checksum of its own, and the server expects gaps between their numbers, since its
own compaction leaves such. So a block stays sound when whole messages are left out of it.
"""

import os
import struct
from collections.abc import Container, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from scoreledger.files import atomic_replace, fsync
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger import fault_injection
from scoreledger.ledger.store import names

# A message begins with its whole length, whose top bit is a flag, its number, its time, and the
# length of its subject, which follows.
_HEADER = struct.Struct("<I8x8xH")
_LENGTH_MASK = 2**31 - 1
_SHORTEST_MESSAGE = 30


class StoredMessage(NamedTuple):
    offset: int
    size: int
    subject: str  # empty for the server's own notes


class Chunk(NamedTuple):
    block: Path
    offset: int
    size: int
    ref: str  # or the name of a pack
    is_first: bool


def is_whole(block: bytes) -> bool:
    offset = 0
    while offset < len(block):
        length = int.from_bytes(block[offset : offset + 4], "little") & _LENGTH_MASK
        if length < _SHORTEST_MESSAGE:
            return False
        offset += length
    return offset == len(block)


def chunks_in(lab: LabFolder, stream: str) -> Iterator[Chunk]:
    """Those of a blob stream, oldest first."""
    prefix = f"{names.SUBJECTS[stream]}."
    for block in lab.blocks(stream):
        with block.open("rb") as file:
            for offset, size, subject in _messages(file):
                if subject.startswith(prefix):
                    ref, _, number = subject.removeprefix(prefix).rpartition(".")
                    yield Chunk(block, offset, size, ref, number == "0")


def remove_blobs(lab: LabFolder, stream: str, kept: Container[str]) -> None:
    """All but the `kept`. It needs room for one block, and may be killed at any moment.

    The stream's last message stays, or the server would give out its number again.
    """
    doomed: dict[Path, list[Chunk]] = {}
    for chunk in list(chunks_in(lab, stream))[:-1]:
        if chunk.ref not in kept:
            doomed.setdefault(chunk.block, []).append(chunk)
    if not doomed:
        return
    # Without its index, the server goes by the blocks alone.
    (index := lab.index(stream)).unlink(missing_ok=True)
    fsync(index.parent)
    fault_injection.reached("gc.index.removed")
    # Those that need least room go first. But a blob that has its chunk 0 counts as whole, and
    # that chunk was stored last, so blocks with other chunks go from the newest to the oldest.
    last = [block for block, chunks in doomed.items() if not all(one.is_first for one in chunks)]
    first = sorted(doomed.keys() - {*last}, key=lambda block: _size_left(block, doomed[block]))
    for block in (*first, *reversed(last)):
        _cut_out(block, doomed[block])
        fault_injection.reached("gc.block.replaced")


def remove_draft_blocks(lab: LabFolder) -> None:
    for stream in names.BLOB_STREAMS:
        for draft in lab.stream(stream).glob("msgs/.*.blk.*"):
            draft.unlink()


def _size_left(block: Path, chunks: list[Chunk]) -> int:
    return block.stat().st_size - sum(chunk.size for chunk in chunks)


def _cut_out(block: Path, chunks: list[Chunk]) -> None:
    if not _size_left(block, chunks):
        block.unlink()
        fsync(block.parent)
        return
    with atomic_replace(block) as draft, block.open("rb") as old, draft.open("wb") as new:
        draft.chmod(0o600)
        for chunk in chunks:
            new.write(old.read(chunk.offset - old.tell()))
            old.seek(chunk.size, os.SEEK_CUR)
        new.write(old.read())
        fault_injection.reached("gc.block.written")


def _messages(block: BinaryIO) -> Iterator[StoredMessage]:
    """Up to the first that is cut short or damaged."""
    offset, end = 0, os.fstat(block.fileno()).st_size
    while len(header := block.read(_HEADER.size)) == _HEADER.size:
        length, subject_length = _HEADER.unpack(header)
        size = length & _LENGTH_MASK
        if not _SHORTEST_MESSAGE <= size <= end - offset:
            return
        yield StoredMessage(offset, size, block.read(subject_length).decode(errors="replace"))
        offset = block.seek(offset + size)

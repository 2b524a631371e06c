"""Keeps secrets out of logs/. A process writes through a pipe, so that none reaches the disk."""

import asyncio
import os
import shutil
import threading
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from scoreledger.files import atomic_replace
from scoreledger.ledger.secret_detection import CONTEXT_BYTES
from scoreledger.ledger.secret_masking import Mask

_READ_BYTES = 2**20
_DRAIN_SEC = 30.0  # a process that got away may keep the pipe open


class MaskedLog:
    """Appends whole lines to `path`, as they come."""

    def __init__(self, path: Path, mask: Mask) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._path = path
        self._mask = mask.for_records
        reading, writing = os.pipe()
        self.pipe: BinaryIO = open(writing, "wb", buffering=0)  # noqa: SIM115
        self._copier = threading.Thread(target=self._copy, args=(reading,), daemon=True)
        self._copier.start()

    async def close(self) -> None:
        """Call it once the process has ended. All that it wrote is then in the file."""
        self.pipe.close()
        await asyncio.to_thread(self._copier.join, _DRAIN_SEC)

    def _copy(self, reading: int) -> None:
        written = waiting = b""  # of the first only the end, in which a secret may begin
        with open(reading, "rb", buffering=0) as pipe:
            while more := pipe.read(_READ_BYTES):
                waiting += more
                if end := _complete(waiting):
                    self._append(self._mask.over(written + waiting)[len(written) :][:end])
                    is_cut = waiting[end - 1] not in b"\r\n"
                    written = (written + waiting[:end])[-CONTEXT_BYTES:] if is_cut else b""
                    waiting = waiting[end:]
        if waiting:
            self._append(self._mask.over(written + waiting)[len(written) :])

    def _append(self, data: bytes) -> None:
        with suppress(OSError), self._path.open("ab") as file:  # a full disk must not block it
            file.write(data)


@asynccontextmanager
async def masked_log(path: Path, mask: Mask) -> AsyncIterator[BinaryIO]:
    log = MaskedLog(path, mask)
    try:
        yield log.pipe
    finally:
        await log.close()


def copy_masked(source: str | Path, target: str | Path, mask: Mask) -> None:
    if not os.path.isfile(source):
        return  # a pipe would block
    with open(source, "rb") as file, open(target, "wb") as copy:
        _write_masked(file, copy, mask.for_records)


def files_holding(folder: Path, texts: Collection[bytes]) -> Iterator[Path]:
    """Links are not followed."""
    overlap = max(map(len, texts))
    for parent, _, names in () if folder.is_symlink() else folder.walk():
        for path in (parent / name for name in names):
            if path.is_file() and not path.is_symlink():
                with suppress(FileNotFoundError, PermissionError), path.open("rb") as file:
                    window = b""
                    while more := file.read(_READ_BYTES):
                        window = window[-overlap:] + more
                        if any(text in window for text in texts):
                            yield path
                            break


def mask_file(path: Path, mask: Mask) -> None:
    """Masks a file that is already written."""
    with atomic_replace(path) as draft, path.open("rb") as file, draft.open("wb") as copy:
        shutil.copymode(path, draft)
        _write_masked(file, copy, mask)


def _write_masked(file: BinaryIO, copy: BinaryIO, mask: Mask) -> None:
    for offset in range(0, os.fstat(file.fileno()).st_size, _READ_BYTES):
        copy.write(mask.read(file.fileno(), offset, _READ_BYTES))


def _complete(data: bytes) -> int:
    """How much of it can be masked without seeing what follows."""
    end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    key = data.rfind(b"-----BEGIN ", 0, end)
    if key >= 0 and data.find(b"-----END ", key, end) < 0:
        end = data.rfind(b"\n", 0, key) + 1
    return end if len(data) - end <= 4 * CONTEXT_BYTES else len(data) - CONTEXT_BYTES

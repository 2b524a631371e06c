"""Unpacks a stranger's zip or tar file, within limits: only files and folders, and only inside."""

import gzip
import io
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Literal, NamedTuple

from scoreledger.errors import InputError
from scoreledger.ledger.bundle.reader import BoundedZipReader

SUFFIXES = (".zip", ".tar.gz", ".tgz", ".tar")
MAX_BYTES = 64 * 2**30
MAX_RATIO = 200
ANY_RATIO_BYTES = 256 * 2**20
MAX_PATHS = 500_000
MAX_LEVELS = 100
ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)

_CHUNK_BYTES = 2**18
_HEADER_BYTES, _MOST_HEADER_BYTES = 2**12, 2**20  # of a tar's member: on average, and at most
_GZIP_MARK = b"\x1f\x8b"
_TAR_MARK, _TAR_MARK_AT = b"ustar", 257
_ENCRYPTED = 1
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]")


class _Member(NamedTuple):
    name: str
    kind: Literal["file", "folder", "link", "device or pipe"]
    size: int
    open: Callable[[], IO[bytes] | None]


def most_unpacked_bytes(path: Path) -> int:
    return min(max(MAX_RATIO * path.stat().st_size, ANY_RATIO_BYTES), MAX_BYTES)


def is_tar(path: Path) -> bool:
    start = first_bytes(path)
    return start.startswith(_GZIP_MARK) or start[_TAR_MARK_AT:].startswith(_TAR_MARK)


def first_bytes(path: Path) -> bytes:
    """Reads nothing unless the path is a regular file, since opening a pipe would block."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(2**12)
    return b""


def zip_members(path: Path) -> list[zipfile.ZipInfo] | None:
    """Returns None unless it is a whole zip file."""
    with suppress(InputError, OSError, *ZIP_DAMAGE):
        if first_bytes(path).startswith(b"PK"):
            with _open_zip(path) as archive:
                return archive.infolist()
    return None


def stem_of(path: Path) -> str:
    suffix = next((one for one in SUFFIXES if path.name.lower().endswith(one)), "")
    return path.name[: len(path.name) - len(suffix)].strip(".") or "archive"


def unpack(path: Path, folder: Path) -> None:
    """Unpacks into a new folder. Nothing is written unless every member passes the checks."""
    budget = _Budget(path)
    try:
        with _tar_members(path, budget) if is_tar(path) else _zip_members(path) as members:
            admitted = [(budget.admit(member), member) for member in members]
            folder.mkdir(parents=True)
            for parts, member in admitted:
                # macOS adds these, under the names of the files that they describe.
                if not any(part == "__MACOSX" or part.startswith("._") for part in parts):
                    _write(member, folder.joinpath(*parts))
    except InputError:
        raise
    except (tarfile.TarError, gzip.BadGzipFile, RecursionError, *ZIP_DAMAGE) as error:
        why = str(error) or "it ends early"
        raise InputError(
            f"{path} is damaged, truncated or not an archive ({why}): ask for it again"
        ) from error
    except OSError as error:
        raise InputError(
            f"cannot unpack {path} ({error.strerror}): if the temporary folder is full, "
            "name another in $TMPDIR"
        ) from error
    for log in folder.rglob("*.eval"):  # a zip file itself
        budget.spend(sum(one.file_size for one in zip_members(log) or ()))


class _Budget:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.most_bytes = most_unpacked_bytes(path)
        self._bytes = self._members = 0
        self._is_folder: dict[tuple[str, ...], bool] = {(): True}

    def admit(self, member: _Member) -> tuple[str, ...]:
        """Returns the parts of the member's path. Some Windows programs separate them with
        backslashes."""
        parts = tuple(part for part in re.split(r"[/\\]", member.name) if part not in ("", "."))
        named = f"its member {member.name[:100]!r}"
        if _ABSOLUTE.match(member.name) or ".." in parts:
            raise self.refusal(f"{named} leads out of it", "ask for one with relative paths")
        if member.kind not in ("file", "folder"):
            raise self.refusal(f"{named} is a {member.kind}")
        if len(parts) > MAX_LEVELS:
            raise self.refusal(f"{named} is over {MAX_LEVELS} levels deep")
        for end in range(len(parts) + 1):
            is_folder = end < len(parts) or member.kind == "folder"
            if self._is_folder.setdefault(parts[:end], is_folder) != is_folder:
                raise self.refusal(f"{named} makes one path both a file and a folder")
        self._members += 1
        if max(self._members, len(self._is_folder) - 1) > MAX_PATHS:
            raise self.refusal(f"it has over {MAX_PATHS:,} files and folders")
        self.spend(member.size)
        return parts

    def spend(self, size: int) -> None:
        self._bytes += max(size, 0)
        if self._bytes > self.most_bytes:
            raise self.refusal(f"it unpacks to over {self.most_bytes:,} bytes")

    def refusal(
        self, why: str, fix: str = "if you trust it, unpack it and name the folder"
    ) -> InputError:
        return InputError(f"{self._path} is refused, since {why}: {fix}")


def _write(member: _Member, target: Path) -> None:
    (target if member.kind == "folder" else target.parent).mkdir(parents=True, exist_ok=True)
    if member.kind == "file" and (source := member.open()):
        with source, target.open("wb") as file:
            shutil.copyfileobj(source, file, _CHUNK_BYTES)


@contextmanager
def _open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    with BoundedZipReader(io.FileIO(path)) as file, zipfile.ZipFile(file) as archive:
        yield archive


@contextmanager
def _zip_members(path: Path) -> Iterator[Iterator[_Member]]:
    """zipfile gives no more of a member than the size that it declares."""

    def member(info: zipfile.ZipInfo) -> _Member:
        # It would unpack the other methods in one piece, however large.
        is_plain = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if info.flag_bits & _ENCRYPTED or not is_plain:
            raise InputError(
                f"{path} is encrypted, or compressed by another method than deflate: "
                "unpack it and name the folder"
            )
        opener = partial(archive.open, info)
        if stat.S_ISLNK(info.external_attr >> 16):
            return _Member(info.filename, "link", 0, opener)
        is_folder = info.filename.endswith(("/", "\\"))
        return _Member(info.filename, "folder" if is_folder else "file", info.file_size, opener)

    with _open_zip(path) as archive:
        yield map(member, archive.infolist())


@contextmanager
def _tar_members(path: Path, budget: _Budget) -> Iterator[Iterator[_Member]]:
    def members() -> Iterator[_Member]:
        for info in archive:
            stream.header_bytes_left = min(
                stream.header_bytes_left + _HEADER_BYTES, _MOST_HEADER_BYTES
            )
            # Each member would keep a copy of the archive's own.
            info.pax_headers = archive.pax_headers = {}
            opener = partial(archive.extractfile, info)
            if info.isreg() or info.isdir():
                yield _Member(info.name, "file" if info.isreg() else "folder", info.size, opener)
            else:
                is_link = info.issym() or info.islnk()
                yield _Member(info.name, "link" if is_link else "device or pipe", 0, opener)
        # tarfile takes any damaged header for the end. Only here is gzip's checksum read, too.
        end = stream.read(_CHUNK_BYTES)
        if not end or end.strip(b"\0") or stream.read(1):
            raise tarfile.ReadError("it does not end as a tar file does")
        stream.is_listed = True

    is_packed = first_bytes(path).startswith(_GZIP_MARK)
    with gzip.open(path) if is_packed else path.open("rb") as file:
        stream = _TarStream(file, budget)
        with tarfile.TarFile(fileobj=stream) as archive:  # type: ignore[arg-type]
            yield members()


class _TarStream:
    """tarfile keeps every header in memory, and reads each whole, whatever size it claims."""

    def __init__(self, file: io.BufferedIOBase, budget: _Budget) -> None:
        self._file, self._budget = file, budget
        self.header_bytes_left = _MOST_HEADER_BYTES
        self.is_listed = False
        self.tell, self.seekable = file.tell, file.seekable

    def read(self, size: int) -> bytes:
        if not self.is_listed:
            self.header_bytes_left -= size
            if size < 0 or self.header_bytes_left < 0:
                raise self._budget.refusal("its headers are too large")
        return self._file.read(size)

    def seek(self, position: int) -> int:
        if not self.is_listed and not self.tell() - 1 <= position <= 2 * self._budget.most_bytes:
            raise tarfile.ReadError("a member's size is wrong")
        return self._file.seek(position)

"""Copies files between the host and any Harbor environment, as tar archives."""

import asyncio
import os
import secrets
import shlex
import shutil
import tarfile
import tempfile
from collections.abc import AsyncIterator, Container, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath

from harbor.environments.base import BaseEnvironment, ExecResult

from scoreledger.files import remove_folder
from scoreledger.ledger.trees import file_names

type Owners = dict[str, tuple[int, int]]  # the user and group of each path that is not root's
_ABSENT, _TOO_LARGE = 44, 45
_SLACK_BYTES = 2**30  # for tar's padding, and what is written meanwhile


class SandboxError(RuntimeError):
    """The sandbox did not start, or has died."""


class Transfer:
    """Moves whole folders, with their links and owners, by commands that any sandbox has."""

    def __init__(self, environment: BaseEnvironment, scratch: Path, max_bytes: int) -> None:
        self.environment = environment
        self.max_bytes = max_bytes
        self._max_archive_bytes = 2 * max_bytes + _SLACK_BYTES
        self.scratch = scratch

    async def run(self, command: str) -> ExecResult:
        return await self.environment.exec(command, cwd="/", user="root")

    async def fetch(self, inside: str, folder: Path, *, links: bool) -> Owners:
        """Replaces `folder`. It is left empty if the sandbox has no such folder."""
        owners: Owners = {}
        with tempfile.TemporaryDirectory(dir=self.scratch) as scratch:
            archive, draft = Path(scratch, "tar"), Path(scratch, "files")
            if await self.fetch_archive(inside, archive):
                owners = await asyncio.to_thread(unpack, archive, draft, links=links)
            draft.mkdir(exist_ok=True)
            folder.parent.mkdir(parents=True, exist_ok=True)
            await asyncio.to_thread(remove_folder, folder)
            draft.rename(folder)
        return owners

    async def put(self, folder: Path, inside: str, owners: Owners) -> None:
        """Replaces what `inside` holds."""
        target = shlex.quote(inside)
        with tempfile.TemporaryDirectory(dir=self.scratch) as scratch:
            await asyncio.to_thread(pack, folder, Path(scratch, "tar"), owners)
            async with self._staged() as staged:
                await self.environment.upload_file(Path(scratch, "tar"), staged)
                emptied = f"mkdir -p {target} && find {target}/ -mindepth 1 -delete"
                _check(await self.run(f"{emptied}; tar -xpf {staged} -C {target}"))

    async def fetch_file(self, inside: str, file: Path, max_bytes: int) -> None:
        """Takes one byte over the limit, for the caller to notice. If absent, `file` is removed."""
        source = shlex.quote(inside)
        async with self._staged() as staged:
            copy = f"test -f {source} && head -c {max_bytes + 1} < {source} > {staged}"
            is_there = (await self.run(copy)).return_code == 0
            file.unlink(missing_ok=True)
            if is_there:
                await self.environment.download_file(staged, file)

    async def fetch_some(self, inside: str, paths: Sequence[str], archive: Path) -> bool:
        """Returns whether tar succeeded. The result may be several archives, end to end."""
        names = archive.with_suffix(".names")
        names.write_bytes(b"".join(b"./" + os.fsencode(path) + b"\0" for path in paths))
        async with self._staged() as staged:
            await self.environment.upload_file(names, f"{staged}.names")
            result = await self.run(
                f"cd {shlex.quote(inside)} && "
                f"xargs -0 tar --no-recursion -cf - < {staged}.names > {staged} 2>/dev/null"
            )
            await self.environment.download_file(staged, archive)
        return result.return_code == 0

    async def fetch_archive(self, inside: str, archive: Path) -> bool:
        """Returns False if there is no such folder."""
        source, most = shlex.quote(inside), self._max_archive_bytes // 1024
        async with self._staged() as staged:
            result = await self.run(
                f"test -d {source} || exit {_ABSENT}; "
                f'test "$(du -sk {source}/ | cut -f1)" -le {most} || exit {_TOO_LARGE}; '
                + packing_command(inside, staged)
            )
            if result.return_code == _ABSENT:
                return False
            if result.return_code == _TOO_LARGE:
                raise self._too_large(inside)
            _check(result)
            await self.environment.download_file(staged, archive)
        return True

    def _too_large(self, inside: str) -> RuntimeError:
        return RuntimeError(f"{inside} holds more than {self.max_bytes:,} bytes")

    @asynccontextmanager
    async def _staged(self) -> AsyncIterator[str]:
        path = f"/tmp/.scoreledger-{secrets.token_hex(8)}"
        try:
            yield path
        finally:
            await self.run(f"rm -f {path} {path}.names")


def packing_command(folder: str, archive: str) -> str:
    # tar exits with 1 where a file changed under it, as files do while an agent works.
    source = shlex.quote(folder)
    return f"test -d {source} && {{ tar -cf {shlex.quote(archive)} -C {source} .; test $? -le 1; }}"


def pack(folder: Path, archive: Path, owners: Owners) -> None:
    """A file that is stored under an alias on this file system gets its real name back."""

    def owned(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid = owners.get(member.name, (0, 0))
        member.uname = member.gname = ""
        return member

    with tarfile.open(archive, "w") as tar:
        for parent, folders, files in folder.walk():
            for path in (parent / name for name in sorted((*folders, *files))):
                name = "/".join(map(file_names.real_name, path.relative_to(folder).parts))
                tar.add(path, name, recursive=False, filter=owned)


def unpack(archive: Path, folder: Path, *, links: bool) -> Owners:
    """Unpacks into a new folder."""
    (unpacked := UnpackedFolder(folder, links=links)).add(archive)
    return unpacked.owners


class UnpackedFolder:
    """A new folder, filled from archives. An agent may have made them, so nothing is written
    through a link. tarfile's own filters would refuse the absolute links of any virtualenv."""

    def __init__(self, folder: Path, *, links: bool) -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self.owners: Owners = {}
        self.too_long: set[str] = set()  # for this machine
        self._links = links
        self._places = {"": ""}  # by path: where it is in the folder, which differs by aliases
        self._folders = {""}

    def __contains__(self, path: str) -> bool:
        return path in self._places

    def is_folder(self, path: str) -> bool:
        return path in self._folders

    def add(self, archive: Path, only: Container[str] | None = None) -> None:
        """It replaces no file."""
        added: dict[str, tarfile.TarInfo] = {}
        with tarfile.open(archive, "r:", ignore_zeros=True) as tar:
            for member in tar:
                path = str(PurePosixPath(member.name))
                is_wanted = not path.startswith("/") and (only is None or path in only)
                if is_wanted and self._add(tar, member, path):
                    added[path] = member
        for path, member in reversed(added.items()):
            self.owners.pop(path, None)
            if member.uid or member.gid:
                self.owners[path] = (member.uid, member.gid)
            if not member.issym():
                # The owner keeps access: here it is the user, where inside it may have been root.
                place = self.folder / self._places[path]
                place.chmod(member.mode & 0o777 | (0o700 if member.isdir() else 0o400))
                with suppress(OverflowError):
                    os.utime(place, (member.mtime, member.mtime))

    def keep_only(self, paths: Iterable[str]) -> None:
        """A file stays only if its folder does."""
        wanted = {""}
        for path in sorted(paths):
            if path.rpartition("/")[0] in wanted:
                wanted.add(path)
        for path in sorted(self._places.keys() - wanted, reverse=True):
            place = self.folder / self._places.pop(path)
            (place.rmdir if path in self._folders else place.unlink)()
            self._folders.discard(path)
            self.owners.pop(path, None)

    def _add(self, tar: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> bool:
        parent, _, name = path.rpartition("/")
        if parent not in self._folders or name in (".", ".."):
            return False
        if path in self._places:
            return member.isdir() and path in self._folders
        content = None
        if member.isreg() or member.islnk():
            with suppress(KeyError):  # a hard link to nothing
                content = tar.extractfile(member)
        if not (content or member.isdir() or (member.issym() and self._links)):
            return False
        place = file_names.create_or_alias(
            self.folder / self._places[parent], name, partial(_make, member)
        )
        if place is None:
            self.too_long.add(path)
            return False
        self._places[path] = os.path.join(self._places[parent], place.name)
        if member.isdir():
            self._folders.add(path)
        elif content:
            with place.open("ab") as file:
                shutil.copyfileobj(content, file)
        return True


def _make(member: tarfile.TarInfo, path: Path) -> None:
    if member.isdir():
        path.mkdir()
    elif member.issym():
        path.symlink_to(member.linkname)
    else:
        path.touch(exist_ok=False)


def _check(result: ExecResult) -> None:
    if result.return_code:
        raise RuntimeError(f"a transfer of files failed: {result.stderr or result.stdout}")

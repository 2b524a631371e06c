"""Folders as tar files, on their way into and out of a sandbox."""

import os
import shlex
import shutil
import tarfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

type Owners = dict[str, tuple[int, int]]  # the user and group of each path that is not root's


def packing_command(folder: str, archive: str) -> str:
    # tar exits with 1 where a file changed under it, as files do while an agent works.
    source = shlex.quote(folder)
    return f"test -d {source} && {{ tar -cf {shlex.quote(archive)} -C {source} .; test $? -le 1; }}"


def pack(folder: Path, archive: Path, owners: Owners) -> None:
    def owned(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid = owners.get(member.name, (0, 0))
        member.uname = member.gname = ""
        return member

    with tarfile.open(archive, "w") as tar:
        for path in sorted(folder.iterdir()):
            tar.add(path, path.name, filter=owned)


def unpack(archive: Path, folder: Path, *, links: bool) -> Owners:
    """Into a new folder. The archive is an agent's word, so nothing is written through a link.

    tarfile's own filters refuse the absolute links that every virtual environment has.
    """
    folder.mkdir(parents=True)
    made: dict[PurePosixPath, tarfile.TarInfo] = {}
    with tarfile.open(archive, "r:") as tar:
        for member in tar:
            name = PurePosixPath(member.name)
            parent = made.get(name.parent)
            is_inside = name.parent == PurePosixPath() or (parent and parent.isdir())
            if not is_inside or name.name in ("", "..") or name in made:
                continue
            if member.isdir():
                (folder / name).mkdir()
            elif member.issym() and links:
                (folder / name).symlink_to(member.linkname)
            elif not _write_file(tar, member, folder / name):
                continue
            made[name] = member
    for name, member in reversed(made.items()):
        if not member.issym():
            # The owner keeps access: here it is the user, where inside it may have been root.
            (folder / name).chmod(member.mode & 0o777 | (0o700 if member.isdir() else 0o400))
            with suppress(OverflowError):
                os.utime(folder / name, (member.mtime, member.mtime))
    return {str(name): (one.uid, one.gid) for name, one in made.items() if one.uid or one.gid}


def _write_file(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> bool:
    with suppress(KeyError):  # a hard link to nothing
        if (member.isreg() or member.islnk()) and (content := tar.extractfile(member)):
            with path.open("xb") as file:
                shutil.copyfileobj(content, file)
            return True
    return False

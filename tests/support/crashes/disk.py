"""An ext4 file system in an image file, which can be filled, and can lose its power."""

import errno
import fcntl
import os
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path

_SIZE = 256 * 2**20
_EXT4_IOC_SHUTDOWN = 0x8004587D
_NOLOGFLUSH = 2  # write neither the journal nor any data
# As little as ext4 can promise: no commit by the clock, no data ahead of the journal, and no
# rescue of a file that is renamed without fsync.
_OPTIONS = "loop,commit=3600,data=writeback,noauto_da_alloc"


class NoDiskError(Exception):
    """This user or this system cannot mount one."""


@contextmanager
def disk_in(folder):
    disk = Disk(folder)
    try:
        disk.image.touch()
        os.truncate(disk.image, _SIZE)
        _run("mkfs.ext4", "-q", "-b4096", "-m0", "-Elazy_journal_init,nodiscard", disk.image)
        disk.root.mkdir()
        disk.mount()
    except (OSError, subprocess.CalledProcessError) as error:
        said = " ".join((getattr(error, "stderr", None) or str(error)).split())
        raise NoDiskError(f"it needs root, mkfs.ext4 and a loop device ({said})") from error
    try:
        yield disk
    finally:
        disk.unmount()


class Disk:
    def __init__(self, folder):
        self.root = folder / "disk"
        self.image = folder / "disk.img"

    def mount(self):
        _run("mount", "-t", "ext4", "-o", _OPTIONS, self.image, self.root)

    def unmount(self):
        with self._opened():
            _run("umount", "--lazy", self.root)

    def sync(self):
        _run("sync", "--file-system", self.root)

    def cut_power(self):
        """From now on nothing reaches the image."""
        with self._opened() as root:
            fcntl.ioctl(root, _EXT4_IOC_SHUTDOWN, struct.pack("I", _NOLOGFLUSH))

    def restore_power(self):
        """It mounts a copy, so that nothing can come from the memory of the old mount."""
        copy = self.image.with_suffix(".copy")
        _run("cp", "--sparse=always", self.image, copy)
        self.unmount()
        copy.replace(self.image)
        self.mount()

    def fill(self, leaving=0):
        with self._opened() as root:
            ballast = os.open("ballast", os.O_WRONLY | os.O_CREAT, dir_fd=root)
        try:
            os.posix_fallocate(ballast, 0, _SIZE)
        except OSError as error:
            assert error.errno == errno.ENOSPC, error
            os.ftruncate(ballast, os.fstat(ballast).st_size - leaving)
        finally:
            os.close(ballast)

    def free(self):
        (self.root / "ballast").unlink()
        self.sync()  # freed blocks wait for the journal

    @contextmanager
    def _opened(self):
        """Its root, once the kernel has confirmed that the file system there is this image."""
        root = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            device = os.fstat(root).st_dev
            source = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/loop/backing_file")
            if not (source.exists() and source.read_text() == f"{self.image}\n"):
                raise NoDiskError(f"{self.root} is not on {self.image}")
            yield root
        finally:
            os.close(root)


def _run(*command):
    subprocess.run(command, check=True, capture_output=True, text=True)

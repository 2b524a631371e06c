"""The judge of a lab in a folder, as other processes see it."""

import subprocess
import sys

from scoreledger.errors import InputError, StoreError
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.trusted_folders import refuse_links, refuse_links_in_store
from scoreledger.system.shared_service import SharedService


def judge_service(folder: LabFolder) -> SharedService:
    return SharedService("judge", folder.run, folder.store / "judge.lock", lambda: _command(folder))


def is_live(folder: LabFolder) -> bool:
    """Whether an open epoch may have a runner. A shared lab's judges close those that have none."""
    return isinstance(folder, RemoteLab) or judge_service(folder).has_users()


def restore_public_key(folder: LabFolder) -> None:
    """Has the public key written again, by a process that may read the private one."""
    subprocess.run([*_command(folder), "--write-public-key"], capture_output=True)


def rotate_key(folder: LabFolder) -> None:
    if isinstance(folder, RemoteLab):
        raise InputError(
            "a key is rotated while nothing else can write, so only in a folder: restore a backup "
            "there, rotate it, and import that into new servers"
        )
    refuse_links(folder, to_run=True)
    refuse_links_in_store(folder)
    folder.create()
    done = subprocess.run([*_command(folder), "--rotate-key"], capture_output=True, text=True)
    if done.returncode:
        raise StoreError(done.stderr.strip().rpartition("\n")[2] or "the judge was killed")


def _command(folder: LabFolder) -> list[str]:
    # -P keeps the user's own modules, such as a judge.py in the current folder, off the path.
    return [sys.executable, "-P", "-m", "scoreledger.judge", str(folder.root)]

"""The judge of a lab in a folder, as other processes see it."""

import subprocess
import sys

from scoreledger.ledger.errors import StoreError
from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.host.service import Service


def judge_service(folder: LabFolder) -> Service:
    return Service("judge", folder.run, folder.store / "judge.lock", lambda: _command(folder))


def restore_public_key(folder: LabFolder) -> None:
    """Has the public key written again, by a process that may read the private one."""
    subprocess.run([*_command(folder), "--write-public-key"], capture_output=True)


def rotate_key(folder: LabFolder) -> None:
    folder.create()
    done = subprocess.run([*_command(folder), "--rotate-key"], capture_output=True, text=True)
    if done.returncode:
        raise StoreError(done.stderr.strip().rpartition("\n")[2] or "the judge was killed")


def _command(folder: LabFolder) -> list[str]:
    # -P keeps the user's own modules, such as a judge.py in the current folder, off the path.
    return [sys.executable, "-P", "-m", "scoreledger.judge", str(folder.root)]

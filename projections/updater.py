"""The process that brings a lab's cache up to date, with the rows of a plain `report`.

lab/table_updates.py starts it.
"""

import asyncio
import os
import shutil
import sys
import tempfile
import threading
from pathlib import Path

from scoreledger.lab.cache import write_lock
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import Source
from scoreledger.projections.database import Database
from scoreledger.projections.headline import headlines
from scoreledger.projections.report import episode_report
from scoreledger.projections.selection import Selection
from scoreledger.system import fast_start


def _update(lab: LabFolder) -> None:
    with write_lock(lab) as is_free:
        if not is_free:  # a reader is doing the same
            return
    database = asyncio.run(Database.of(Source(lab)))
    if not database.is_live:  # or else the rows would soon be out of date
        for report in (episode_report, headlines):
            database.summary(report, Selection())


def _end_with_parent(scratch: str) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


def main(root: str, scratch: str, niceness: str) -> None:
    """`scratch` takes its temporary files, so that they can be removed however it ends."""
    os.nice(int(niceness))
    tempfile.tempdir = scratch
    threading.Thread(target=_end_with_parent, args=[scratch], daemon=True).start()
    fast_start.begin()
    _update(LabFolder(Path(root)))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The process that brings a lab's cache up to its checkpoint. lab/table_updates.py starts it."""

import asyncio
import os
import shutil
import sys
import tempfile
import threading
from pathlib import Path

from scoreledger.system import fast_start


async def _update(root: Path) -> None:
    from scoreledger.lab.folder import LabFolder
    from scoreledger.lab.reader import Source
    from scoreledger.projections.tables.cache import write_lock
    from scoreledger.projections.tables.loader import load

    with write_lock(lab := LabFolder(root)) as is_free:
        if not is_free:  # a reader is doing the same
            return
    async with load(Source(lab)):
        pass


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
    asyncio.run(_update(Path(root)))


if __name__ == "__main__":
    main(*sys.argv[1:])

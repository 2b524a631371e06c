"""Sets a task's scorer up from the log, on files that no earlier scorer has touched."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from scoreledger.judge.cells.plain import Cell
from scoreledger.judge.scorer import Scorer
from scoreledger.ledger.trees.removal import remove_folder
from scoreledger.ledger.trees.tasks import TaskFiles


@asynccontextmanager
async def scorer_on(files: TaskFiles, cell: Cell, script: str, log: Path) -> AsyncIterator[Scorer]:
    try:
        await files.restore(cell.folder / "task")
        async with Scorer(cell, script, log) as scorer:
            yield scorer
    finally:
        remove_folder(cell.folder)

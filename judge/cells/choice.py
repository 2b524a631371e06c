"""The cell for an episode's isolation."""

from pathlib import Path

from scoreledger.judge.cells.bubblewrap import BubblewrapCell
from scoreledger.judge.cells.container import DockerCell
from scoreledger.judge.cells.plain import Cell
from scoreledger.ledger.errors import StoreError
from scoreledger.ledger.host import bubblewrap, docker_engine
from scoreledger.ledger.spec import Rules


def obstacle_to_cell(isolation: str) -> str | None:
    if isolation == "none" or (isolation != "docker" and bubblewrap.obstacle() is None):
        return None
    return (
        bubblewrap.obstacle()
        if isolation == "bubblewrap"
        else docker_engine.obstacle(with_compose=False)
    )


def cell_for(isolation: str, folder: Path, rules: Rules, lab: Path) -> Cell:
    if isolation == "none":
        return Cell(folder, rules)
    if isolation == "docker":
        return DockerCell(folder, rules)
    if (obstacle := bubblewrap.obstacle()) is None:
        return BubblewrapCell(folder, rules, lab)
    if isolation == "bubblewrap":
        raise StoreError(f"the judge cannot sandbox a scorer: {obstacle}")
    return DockerCell(folder, rules)

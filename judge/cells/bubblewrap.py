"""A scorer's process in bubblewrap."""

import site
import sys
from pathlib import Path

from scoreledger.judge.cells.plain import WORKER, Cell
from scoreledger.ledger.host import bubblewrap
from scoreledger.ledger.spec import Rules


class BubblewrapCell(Cell):
    """The host's system and the judge's own Python, read-only."""

    def __init__(self, folder: Path, rules: Rules, lab: Path) -> None:
        super().__init__(folder, rules)
        self._lab = lab

    async def command(self, script: str, submission: str) -> list[str]:
        python = [
            Path(prefix, part)
            for prefix in (sys.base_prefix, sys.prefix)
            for part in ("bin", "lib", "lib64", "pyvenv.cfg")
        ]
        python += [Path(site.getusersitepackages()), Path("/etc/ld.so.cache")]
        mounts = bubblewrap.system_mounts() | {str(path): path for path in python if path.exists()}
        mounts |= {"/judge/worker.py": WORKER, "/submission": self.folder / "in"}
        # A venv's python may lead through links in folders that are not mounted.
        interpreter = Path(sys.executable).resolve()
        return [
            *bubblewrap.isolating_command(network=False),
            *("--tmpfs", "/tmp", *bubblewrap.read_only(mounts, [self._lab])),
            *bubblewrap.kernel_mounts(),
            *("--bind", str(self.folder / "task"), "/task", "--chdir", "/task"),
            *("--setenv", "__PYVENV_LAUNCHER__", sys.executable, str(interpreter)),
            *("-P", "-u", "/judge/worker.py", f"/task/{script}", f"/submission/{submission}"),
            *(str(self.rules.scorer_memory_mb), "sandboxed"),
        ]

    def environment(self) -> dict[str, str]:
        places = {"HOME": "/tmp", "TMPDIR": "/tmp", "PYTHONUSERBASE": site.getuserbase()}
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        return super().environment() | places | {"PATH": path}

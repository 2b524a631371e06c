import subprocess
from pathlib import Path

import pytest

import scoreledger
from scoreledger.system import bubblewrap

PACKAGE = Path(scoreledger.__file__).parent


@pytest.mark.skipif(bool(why := bubblewrap.why_unavailable()), reason=str(why))
@pytest.mark.parametrize("folder", [PACKAGE, PACKAGE / "tasks"], ids=["package", "tasks"])
def test_scoreledger_and_its_tasks_are_empty_in_a_mount_that_holds_them(folder):
    folder = folder.resolve()
    mount = bubblewrap.read_only({"/mount": folder.parent}, [])
    command = [*bubblewrap.bare_command(), *mount, "/bin/ls", "-A", f"/mount/{folder.name}"]
    assert any(folder.iterdir())
    assert subprocess.check_output(command) == b""

import json
import runpy
import shutil
import subprocess
import sys
import tomllib
import zipfile
from base64 import b64decode

import pytest

from tests.support.project import REPOSITORY

TASK = REPOSITORY / "tasks" / "tetrisbench"
seeds_of = runpy.run_path(str(TASK / "tests" / "score.py"))["seeds_of"]


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(TASK, tmp_path / "tetrisbench")


def hidden_seeds(copy, *arguments, code=0):
    command = [sys.executable, "-S", copy / "hidden_seeds.py", *arguments]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == code, finished.stderr
    assert "Traceback" not in finished.stderr
    return finished.stderr


def contents(bundle):
    """Its files, and the payloads of its events."""
    with zipfile.ZipFile(bundle) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    events = map(json.loads, files["events.jsonl"].splitlines())
    payloads = [b64decode(data) for event in events for data in event.get("payloads", [])]
    return b"".join([*files.values(), *payloads])


@pytest.mark.thorough
def test_a_committed_seed_set_is_withheld_and_then_audited(project, copy):
    (copy / "tests" / "seeds" / "public.toml").write_text('release = "public"\ngames = 1')
    with (copy / "environment" / "kit" / "tetris" / "limits.py").open("a") as limits:
        limits.write("PIECES_PER_GAME = 30\n")
    hidden_seeds(copy, "create", "--games", "2")
    secret = tomllib.loads((copy / "tests" / "seeds" / "hidden.toml").read_text())["release"]
    project.cli("run", copy, "--local", "--command", f"bash {copy}/solution/solve.sh")

    hidden_seeds(copy, "use", "hidden")
    [change] = project.rows("regrade", "--task", copy, "--reason", "the hidden seeds")
    project.cli("export", "--output", "sealed.zip")
    project.cli("export", "--reveal", "--output", "revealed.zip")
    sealed, revealed = (contents(project.root / name) for name in ("sealed.zip", "revealed.zip"))
    for text in (secret, *map(str, seeds_of(secret, 2))):
        assert text.encode() not in sealed
        assert text.encode() in revealed
    assert change["grade_before"] > 0 and change["grade_after"] > 0

    audit = project.cli("audit", "revealed.zip", "--unsafe-no-sandbox")
    assert "its hidden data is what the plan committed to" in audit.out + audit.err
    assert "it changed tests/seeds/graded.txt\n" in audit.out
    assert "2 rewards and 2 verdicts, as logged" in audit.out + audit.err


def test_a_secret_set_is_made_once_and_never_undeclared(copy):
    secret, settings = copy / "tests" / "seeds" / "hidden.toml", copy / "task.toml"
    assert "`create` it" in hidden_seeds(copy, "use", "hidden", code=2)
    assert "from 1 to" in hidden_seeds(copy, "create", "--games", "0", code=2)
    stock = settings.read_text()
    settings.write_text(stock.replace("feedback =", 'hidden = ["solution"]\nfeedback ='))
    assert "first add" in hidden_seeds(copy, "create", code=2)
    assert not secret.exists()

    settings.write_text(stock)
    hidden_seeds(copy, "create")
    first = secret.read_text()
    assert "exists" in hidden_seeds(copy, "create", code=2)
    assert secret.read_text() == first
    secret.unlink()
    hidden_seeds(copy, "create")
    assert secret.read_text() != first
    rules = tomllib.loads(settings.read_text())["metadata"]["scoreledger"]
    assert rules["hidden"] == ["tests/seeds/hidden.toml"]

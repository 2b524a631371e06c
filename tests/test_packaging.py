import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.support.project import REPOSITORY

FOLDERS = ("ledger", "judge", "runner", "projections", "tasks")


def build(source, target, output):
    command = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", output]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    [built] = output.iterdir()
    return built


def test_a_wheel_built_from_the_sdist_holds_every_tracked_file(tmp_path):
    if not (REPOSITORY / ".git").exists():
        pytest.skip("this is no git checkout")
    with tarfile.open(build(REPOSITORY, "sdist", tmp_path / "sdist")) as sdist:
        sdist.extractall(tmp_path / "source", filter="data")
    [source] = (tmp_path / "source").iterdir()
    with zipfile.ZipFile(build(source, "wheel", tmp_path / "wheel")) as wheel:
        packed = set(wheel.namelist())
    listing = ["git", "ls-files", *FOLDERS, "src"]
    tracked = subprocess.check_output(listing, cwd=REPOSITORY, text=True).splitlines()
    wanted = {path.removeprefix("src/scoreledger/") for path in tracked} - set(FOLDERS)
    assert {f"scoreledger/{path}" for path in wanted} - packed == set()
    assert {name.partition("/")[0].partition("-")[0] for name in packed} == {"scoreledger"}

"""Names that differ only in case, on a file system that takes them for one, as macOS does."""

import os
import shutil
import subprocess
import tarfile

import pytest

from scoreledger.ledger.trees.file_names import alias_of, real_name
from scoreledger.runner.environments.transfer import pack, unpack
from tests.ledger.trees.test_capture import Blobs

FILES = {"Makefile": b"upper", "makefile": b"lower", "Src/a": b"first", "src/A": b"second"}


@pytest.fixture
def folding_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if (tmp_path / "DISK").exists():
        yield disk
        return
    if os.geteuid() or not (shutil.which("mount.exfat-fuse") and shutil.which("mkfs.exfat")):
        pytest.skip("a disk that folds case needs root, exfat-fuse and exfatprogs")
    with (image := tmp_path / "image").open("wb") as file:
        file.truncate(2**26)
    subprocess.run(["mkfs.exfat", image], check=True, capture_output=True)
    mount = ["mount", "-t", "exfat-fuse", "-o", "loop", image, disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a disk that folds case needs the right to mount one")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def contents(archive):
    with tarfile.open(archive) as tar:
        return {one.name: tar.extractfile(one).read() for one in tar if one.isfile()}


def test_they_go_from_a_sandbox_to_a_snapshot_and_back(tmp_path, folding_disk):
    with tarfile.open(tmp_path / "out.tar", "w") as tar:
        for name in ("Src", "src"):
            tar.add(tmp_path, name, recursive=False)
        for name, content in FILES.items():
            (tmp_path / "file").write_bytes(content)
            tar.add(tmp_path / "file", name)
    unpack(tmp_path / "out.tar", folding_disk / "copy", links=True)
    blobs = Blobs()
    restored = blobs.restore(blobs.capture(folding_disk / "copy").tree, folding_disk / "again")
    assert list(restored.renamed) == ["makefile", "src"]
    pack(folding_disk / "again", tmp_path / "in.tar", {})
    assert contents(tmp_path / "in.tar") == FILES


@pytest.mark.parametrize("name", ["..", ".", "", "../outside", "a\0"])
def test_an_alias_that_an_agent_makes_up_leads_nowhere(name):
    assert real_name(alias_of(name)) == alias_of(name)


def test_an_alias_beside_its_own_name_stays_a_second_file(tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("a", alias_of("a")):
        (tmp_path / "in" / name).touch()
    blobs = Blobs()
    blobs.restore(blobs.capture(tmp_path / "in").tree, tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == ["a", alias_of("a")]

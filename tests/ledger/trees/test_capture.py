import asyncio
import os
import stat
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scoreledger.errors import VerificationError
from scoreledger.ledger.secret_masking import Mask
from scoreledger.ledger.trees import capture
from scoreledger.ledger.trees.capture import FolderReader
from scoreledger.ledger.trees.manifest import PIECE_BYTES, Entry, write_manifest
from scoreledger.ledger.trees.restore import restore_tree
from tests.support.blobs import MemoryBlobs


class Blobs(MemoryBlobs):
    def capture(self, folder, reader=None, max_bytes=2**30):
        reader = reader or reader_of(folder, max_bytes)
        reader.begin()
        reader.read(reader.listing(), self.put)
        capture = reader.store(self.put)
        reader.confirm()
        return capture

    def restore(self, tree, folder):
        return asyncio.run(restore_tree(tree, self.get, folder))


def reader_of(folder, max_bytes=2**30):
    return FolderReader(folder, folder.with_name("spool"), max_bytes, Mask())


def listing(folder):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        status = path.stat()
        content = (path.read_bytes(), status.st_mtime_ns) if path.is_file() else None
        return stat.S_IMODE(status.st_mode), content

    return {path.relative_to(folder): describe(path) for path in folder.rglob("*")}


def build(folder, layout):
    folder.mkdir()
    for name, item in layout.items():
        path = folder / os.fsdecode(name)
        if isinstance(item, dict):
            build(path, item)
        elif isinstance(item, str):
            path.symlink_to(item)
        else:
            path.write_bytes(item[0])
            path.chmod(item[1])


NAMES = st.binary(min_size=1, max_size=6).filter(lambda n: n.strip(b".") and not {0, 47} & {*n})
FILES = st.tuples(st.binary(max_size=9), st.sampled_from([0o400, 0o644, 0o755]))
LINKS = st.sampled_from(["nowhere", "../gone", "/no/such/place"])
ITEMS = st.recursive(FILES | LINKS, lambda item: st.dictionaries(NAMES, item), max_leaves=8)


@given(st.dictionaries(NAMES, ITEMS, max_size=4))
def test_any_folder_comes_back_with_its_modes_links_and_empty_folders(layout):
    blobs = Blobs()
    with tempfile.TemporaryDirectory() as root:
        build(Path(root, "in"), layout)
        blobs.restore(blobs.capture(Path(root, "in")).tree, Path(root, "out"))
        assert listing(Path(root, "out")) == listing(Path(root, "in"))


def test_a_link_is_not_followed_and_a_pipe_is_left_out(tmp_path):
    large = (os.urandom(2 * PIECE_BYTES), 0o644)
    build(tmp_path / "outside", {b"secret": (b"not the agent's", 0o644)})
    build(tmp_path / "in", {b"link": "../outside", b"large": large})
    os.mkfifo(tmp_path / "in" / "pipe")
    blobs = Blobs()
    blobs.restore(blobs.capture(tmp_path / "in").tree, tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == ["large", "link"]
    assert (tmp_path / "out" / "large").read_bytes() == large[0]
    assert b"not the agent's" not in blobs.stored.values()


def test_only_changed_files_are_read_even_if_their_size_and_time_were_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "_TIMESTAMP_GRAIN_NS", -(10**9))
    build(folder := tmp_path / "in", {b"same": (b"same", 0o644), b"edited": (b"old", 0o644)})
    Blobs().capture(folder, earlier := reader_of(folder))
    before = (folder / "edited").stat()
    while (folder / "edited").stat().st_ctime_ns == before.st_ctime_ns:
        (folder / "edited").write_bytes(b"new")
        os.utime(folder / "edited", ns=(before.st_atime_ns, before.st_mtime_ns))
    (blobs := Blobs()).capture(folder, earlier)
    assert b"new" in blobs.stored.values()
    assert b"same" not in blobs.stored.values()


def test_what_an_abandoned_snapshot_read_is_stored_by_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "_TIMESTAMP_GRAIN_NS", -(10**9))
    build(folder := tmp_path / "in", {b"file": (b"content", 0o644)})
    (reader := reader_of(folder)).read(reader.listing(), Blobs().put)
    (blobs := Blobs()).capture(folder, reader)
    assert b"content" in blobs.stored.values()


@pytest.mark.parametrize(
    "entries",
    [
        [Entry("../escaped", "file")],
        [Entry("..%2Fescaped", "file")],
        [Entry("a", "folder"), Entry("a/..", "folder")],
        [Entry("link", "link", target=".."), Entry("link/escaped", "file")],
        [Entry("twice", "link", target="../escaped"), Entry("twice", "file")],
    ],
)
def test_a_restore_never_writes_outside_its_folder(tmp_path, entries):
    blobs = Blobs()
    with pytest.raises(VerificationError, match="not safe to write"):
        blobs.restore(write_manifest(entries, blobs.put), tmp_path / "out")
    assert os.listdir(tmp_path) == []


def test_a_file_that_was_new_is_not_copied_aside_but_is_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "_FINE_GRAIN_NS", -(10**9))
    monkeypatch.setattr(capture, "_TIMESTAMP_GRAIN_NS", 10**12)
    build(folder := tmp_path / "in", {b"file": (b"content", 0o644)})
    if not (folder / "file").stat().st_ctime_ns % 10**9:
        pytest.skip("this file system's timestamps have no fractions")
    Blobs().capture(folder, reader := reader_of(folder))
    (blobs := Blobs()).capture(folder, reader)
    assert b"content" in blobs.stored.values()
    assert not (tmp_path / "spool").exists()

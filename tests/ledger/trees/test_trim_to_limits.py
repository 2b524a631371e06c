import mmap
import os
import posixpath
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scoreledger.ledger.trees import capture, trim_to_limits
from scoreledger.ledger.trees import capture as listing
from scoreledger.ledger.trees.trim_to_limits import select
from tests.ledger.trees.test_capture import Blobs, reader_of

SOURCE = {"main.py": 900, "app/src/deep/model.py": 800, "app/README": 700}


def with_folders(files):
    sizes = {}
    for path, size in files.items():
        parts = path.split("/")
        sizes |= {"/".join(parts[:end]): None for end in range(1, len(parts))} | {path: size}
    return sizes


def many(pattern, count, size):
    return {pattern.format(n): size for n in range(count)}


@pytest.mark.parametrize(
    "bulk",
    [
        {"a.bin": 9_900},
        many("app/src/{}.ckpt", 9, 3_000),
        many("a/{}", 90, 200),
        many("app/unheard-of/{}/index.py", 300, 1),
        many("{}.out", 300, 1),
    ],
)
def test_no_bulk_pushes_out_the_source(monkeypatch, bulk):
    monkeypatch.setattr(trim_to_limits, "MAX_ENTRIES", 100)
    kept, left_out = select(with_folders(bulk | SOURCE), 10_000, {})
    assert kept >= SOURCE.keys()
    assert left_out


def test_a_generated_folder_is_kept_last_and_whole():
    files = many("node_modules/{}", 9, 1_000) | {"env/pyvenv.cfg": 1, "env/a": 99, "data": 5_000}
    kept, [gone] = select(with_folders(files | SOURCE), 10_000, {})
    assert kept >= {"env/a", "data"}
    assert (gone.path, gone.why, gone.files, gone.size) == ("node_modules", "too large", 9, 9_000)


FOLDERS = st.lists(st.sampled_from(["a", "b", "node_modules"]), max_size=3)
PATHS = st.builds(lambda folders, n: "/".join([*folders, f"{n}.x"]), FOLDERS, st.integers(0, 3))


@given(st.dictionaries(PATHS, st.integers(0, 60)), st.integers(1, 200))
def test_each_file_is_kept_or_accounted_for(files, max_bytes):
    kept, left_out = select(with_folders(files), max_bytes, {})
    size = sum(files.get(path, 0) for path in kept)
    assert size <= max_bytes
    assert all(posixpath.dirname(path) in {"", *kept} for path in kept)
    assert size + sum(one.size for one in left_out) == sum(files.values())
    assert len(kept & files.keys()) + sum(one.files for one in left_out) == len(files)
    assert bool(left_out) == (sum(files.values()) > max_bytes)


def test_a_folder_that_is_too_large_to_list_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "_MOST_LISTED", 6)
    (tmp_path / "out").mkdir()
    for name in ("main.py", *many("out/{}", 9, 0)):
        (tmp_path / name).touch()
    found = listing.list_folder(tmp_path, 1)
    assert "main.py" in found.items
    assert list(map(str, found.left_out)) == ["work/out/* (too many files)"]


def test_what_cannot_be_read_is_named_and_the_rest_is_kept(tmp_path, monkeypatch):
    (tmp_path / "in/closed").mkdir(parents=True)
    for name, mode in (("open", 0o644), ("locked", 0), ("closed/file", 0o644)):
        (tmp_path / "in" / name).touch(mode)
    (tmp_path / "in/closed").chmod(0)
    tmp_path.chmod(0o777)
    monkeypatch.chdir(tmp_path)
    reader, user = reader_of((tmp_path / "in").relative_to(tmp_path)), os.geteuid()
    os.seteuid(user or 65534)  # root reads everything
    try:
        stored = Blobs().capture(None, reader)
    finally:
        os.seteuid(user)
        (tmp_path / "in/closed").chmod(0o700)
    assert stored.files == 1
    assert {(one.path, one.why) for one in stored.left_out} == {
        ("closed", "unreadable"),
        ("locked", "unreadable"),
    }


def test_a_change_is_noticed_even_if_it_was_undone(tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "file").write_text("same")
    reader = reader_of(folder)
    reader.read(reader.listing(), None)
    assert reader.is_unchanged()
    before = (folder / "file").stat().st_ctime_ns
    while (folder / "file").stat().st_ctime_ns == before:
        (folder / "file").write_text("same")
    assert not reader.is_unchanged()


def test_much_that_is_new_is_stored_without_being_copied_aside(tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "_MANY_FILES", 1)
    monkeypatch.setattr(capture, "_TIMESTAMP_GRAIN_NS", 10**8)
    (folder := tmp_path / "in").mkdir()
    for name in "ab":
        (folder / name).write_text(name)
    assert Blobs().capture(folder).files == 2
    assert not (tmp_path / "spool").exists()


def test_a_write_through_a_memory_map_is_noticed(tmp_path, monkeypatch):
    kind = subprocess.run(["stat", "-fc", "%T", tmp_path], capture_output=True, text=True).stdout
    if kind.strip() not in ("ext2/ext3", "xfs", "btrfs"):
        pytest.skip("only a disk on Linux renews a file's time after its pages are written out")
    monkeypatch.setattr(capture, "_TIMESTAMP_GRAIN_NS", -(10**9))
    (folder := tmp_path / "in").mkdir()
    (folder / "mapped").write_bytes(b"...")
    with (folder / "mapped").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:] = b"old"
        Blobs().capture(folder, reader := reader_of(folder))
        time.sleep(0.02)  # a tick of the kernel's clock
        memory[:] = b"new"
        (blobs := Blobs()).capture(folder, reader)
    assert b"new" in blobs.stored.values()

"""A bundle is a stranger's file."""

import os
import struct
import tracemalloc
import zipfile

import pytest
from msgspec.structs import replace

from scoreledger import InputError, ScoreledgerError
from scoreledger.ledger import events as ev
from scoreledger.ledger.bundle.reader import open_archive
from scoreledger.ledger.salted_payloads import Blob
from scoreledger.ledger.trees.manifest import Entry, write_manifest
from tests.support.bundles import Forgery, verify

MEGABYTE = 2**20


def refusal(path):
    tracemalloc.start()
    try:
        with pytest.raises(ScoreledgerError) as caught:
            verify(path)
        assert tracemalloc.get_traced_memory()[1] < 16 * MEGABYTE
    finally:
        tracemalloc.stop()
    return str(caught.value)


@pytest.mark.parametrize("name", ["../evil", "/tmp/evil", "blobs/../../evil", "blobs\\evil", "x"])
def test_a_member_with_any_other_path_is_refused(scores, name, tmp_path):
    (forgery := Forgery(scores.whole)).members[name] = b"evil"
    assert "has a path that no bundle has" in refusal(forgery.save(tmp_path / "x.zip"))


def test_a_blob_that_no_event_names_is_refused(scores, tmp_path):
    (forgery := Forgery(scores.whole)).members[f"blobs/{Blob.of(b'x').ref}"] = b"x"
    assert "no event accounts for" in refusal(forgery.save(tmp_path / "x.zip"))


@pytest.mark.parametrize(
    ("name", "said"),
    [("events.jsonl", "a line of over"), ("checkpoint", "is over"), ("bundle.json", "is over")],
)
def test_a_member_that_unpacks_to_too_much_is_refused(scores, name, said, tmp_path):
    with (
        zipfile.ZipFile(scores.whole) as sound,
        zipfile.ZipFile(tmp_path / "x.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb,
    ):
        for member in sound.namelist():
            bomb.writestr(member, b" " * 65 * MEGABYTE if member == name else sound.read(member))
    assert said in refusal(tmp_path / "x.zip")


def test_a_member_whose_size_is_misstated_or_whose_method_is_unbounded_is_refused(scores, tmp_path):
    data = bytearray(scores.whole.read_bytes())
    entry = data.rindex(b"events.jsonl") - 46
    for offset, value, said in ((20, 100, "cut short"), (24, 100, "cut short"), (10, 12, "method")):
        changed = data.copy()
        struct.pack_into("<H" if offset == 10 else "<I", changed, entry + offset, value)
        (tmp_path / "x.zip").write_bytes(changed)
        assert said in refusal(tmp_path / "x.zip")


def test_a_file_that_is_cut_anywhere_is_refused(scores, tmp_path):
    data = scores.whole.read_bytes()
    for size in range(0, len(data), len(data) // 40):
        (tmp_path / "x.zip").write_bytes(data[:size])
        assert "is not a zip file, or is cut short" in refusal(tmp_path / "x.zip")


def test_a_directory_of_members_past_the_limit_is_not_read(tmp_path):
    size = 400 * MEGABYTE
    with (tmp_path / "x.zip").open("wb") as sparse:
        sparse.seek(size)
        sparse.write(struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 1, 1, size, 0, 0))
    assert "more than 1,000,000 members" in refusal(tmp_path / "x.zip")


def test_a_later_format_asks_for_an_upgrade(scores, project):
    (forgery := Forgery(scores.whole)).contents = {"format": 3, "novel": []}
    assert "upgrade scoreledger" in project.error(
        "verify", forgery.save(project.root / "x"), code=1
    )


@pytest.mark.parametrize(
    "entries",
    [
        [Entry("../evil", "file")],
        [Entry("tests", "link", target="/tmp")],
        [Entry("big", "file", size=1, pieces=("PIECE",) * 1000)],
    ],
)
def test_a_signed_task_cannot_write_outside_its_folder_or_without_end(scores, entries, project):
    forgery = Forgery(scores.whole)

    def put(content):
        blob = Blob.salted(content, b"salt")
        forgery.members[f"blobs/{blob.ref}"] = blob.data
        return blob.ref

    entries = [replace(e, pieces=tuple(put(b"x") for _ in e.pieces)) for e in entries]
    tree = write_manifest(entries, put)

    def with_tree(event):
        if not isinstance(event.body, ev.SweepEpisode | ev.EpisodeStarted):
            return event.body
        # With hidden data withheld, the task's digest cannot give it away.
        spec = replace(
            event.body.spec,
            setup_tree=event.body.spec.public_tree,
            public_tree=tree,
            hidden_tree="0" * 64,
        )
        return replace(event.body, spec=spec)

    forgery.sign_again(scores.key, with_tree)
    said = project.error(
        "audit", forgery.save(project.root / "x.zip"), "--unsafe-no-sandbox", code=1
    )
    assert "not safe to write" in said or "a bad entry" in said


def test_a_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(pipe := tmp_path / "bundle.zip")
    with pytest.raises(InputError, match="is a pipe"), open_archive(pipe):
        pass

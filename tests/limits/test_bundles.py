"""What a reader takes of a stranger's files."""

import asyncio
import json
import zipfile

import pytest

from scoreledger.api.verify import open_source
from scoreledger.ledger.bundle.contents import decode_contents
from scoreledger.ledger.bundle.reader import Archive
from scoreledger.ledger.salted_payloads import SALT_BYTES, Blob, PayloadReader
from scoreledger.ledger.trees import manifest
from tests.limits.table import is_the_most, lower, row
from tests.support.logs import KEY

FILES = ("bundle.json", "checkpoint", "events.jsonl")


@pytest.fixture
def archive(tmp_path):
    def holding(name, content=b"", claimed_size=None):
        with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as written:
            for member, data in (dict.fromkeys(FILES, b"") | {name: content}).items():
                written.writestr(member, data)
            written.getinfo(name).file_size = claimed_size or len(content)
        opened.append(zipfile.ZipFile(path))
        return Archive(opened[-1], path)

    opened = []
    yield holding
    for one in opened:
        one.close()


@row("A file given as `--key` or `--checkpoint`")
def test_key_files(tmp_path, limit):
    def read(size):
        (tmp_path / "key").write_text(str(KEY.public).ljust(size))
        open_source(tmp_path / "x.zip", tmp_path / "key", None)

    is_the_most(read, limit)


@row("`bundle.json`, `checkpoint` and `events.jsonl`")
def test_members(archive, limit):
    for name, most in zip(FILES, limit, strict=True):
        is_the_most(lambda n, name=name: archive(name, claimed_size=n), most, "is over")


@row("A line of `events.jsonl`, with its line end")
def test_lines(archive, limit):
    is_the_most(lambda n: list(archive("events.jsonl", b"\n".rjust(n)).lines()), limit - 1)


@row("A submission's blob, without its salt")
def test_submissions(archive, limit):
    is_the_most(lambda n: archive(f"blobs/{'0' * 64}", claimed_size=n + SALT_BYTES), limit)


@row("Any other blob")
def test_other_blobs(archive, limit):
    def get(size):
        blob = Blob.of(bytes(size))
        asyncio.run(PayloadReader(archive(f"blobs/{blob.ref}", blob.data), {}).get(blob.ref))

    is_the_most(get, limit, "is over")


@row("Entries of a tree")
def test_trees(monkeypatch, limit):
    lower(monkeypatch, manifest, "MAX_ENTRIES", limit / 2, 2)

    def read(count):
        page = [{"path": str(n), "kind": "file"} for n in range(count)]

        async def get(ref):
            return json.dumps(["page"] if ref == "root" else page).encode()

        asyncio.run(manifest.read_manifest("root", get))

    is_the_most(read, 4, "more entries")


@row("Hashes in a proof")
def test_proofs(limit):
    def decode(count):
        inclusions = {"lab": {"position": 0, "path": ["AAAA"] * count}}
        excerpt = {"sweeps": [], "episodes": [], "stages": [], "inclusions": inclusions}
        decode_contents(json.dumps({"format": 1, "excerpt": excerpt}).encode())

    is_the_most(decode, limit)

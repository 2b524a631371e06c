import os
import zipfile

import pytest

from scoreledger.errors import VerificationError
from scoreledger.ledger.bundle.reader import open_archive


def test_a_bundle_that_is_cut_while_it_is_read_says_that_it_ends_early(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as written:
        for name in ("events.jsonl", "bundle.json", "checkpoint"):
            written.writestr(name, bytes(2**20 if name == "events.jsonl" else 0))
    with open_archive(path) as archive:
        os.truncate(path, 1000)
        with pytest.raises(VerificationError, match=r"cut short \(it ends early\)"):
            archive.read("events.jsonl")

import os
import subprocess
import sys

import pytest

from scoreledger import InputError
from scoreledger.files import atomic_replace, read_text, replace_file, user_cache, user_data


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_reads_the_same_whichever_editor_wrote_it(tmp_path, encoding):
    (path := tmp_path / "file").write_bytes("é\r\nb\n".encode(encoding))
    assert read_text(path) == "é\nb\n"


def test_text_that_cannot_be_read_is_an_input_error(tmp_path):
    (path := tmp_path / "file").write_bytes(b"caf\xe9")
    assert read_text(path, max_bytes=4, errors="replace") == "caf\ufffd"
    for arguments, problem in [({}, "not UTF-8"), ({"max_bytes": 3}, "over 3 bytes")]:
        with pytest.raises(InputError, match=problem):
            read_text(path, **arguments)
    with pytest.raises(InputError, match="cannot read"):
        read_text(tmp_path)


@pytest.mark.parametrize("make", [lambda draft: draft.write_text("new"), os.mkdir])
def test_a_failed_replacement_keeps_the_old_file_and_leaves_no_draft(tmp_path, make):
    replace_file(path := tmp_path / "file", b"old")
    with pytest.raises(KeyboardInterrupt), atomic_replace(path) as draft:
        make(draft)
        raise KeyboardInterrupt
    assert {one.name: one.read_bytes() for one in tmp_path.iterdir()} == {"file": b"old"}


def test_the_user_folders_follow_the_xdg_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert user_data() == tmp_path / "data/scoreledger"
    assert user_cache() == tmp_path / "cache/scoreledger"


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_the_user_folders_are_where_the_first_release_put_them(tmp_path, platform):
    code = f"import sys; from scoreledger.files import *; sys.platform = {platform!r}\n"
    command = [sys.executable, "-c", code + "print(user_data(), user_cache())"]
    env = os.environ | {"HOME": str(tmp_path), "XDG_DATA_HOME": "", "XDG_CACHE_HOME": ""}
    assert subprocess.check_output(command, env=env, text=True).split() == [
        f"{tmp_path}/.local/share/scoreledger",
        f"{tmp_path}/.cache/scoreledger",
    ]

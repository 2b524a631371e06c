"""Starts a new task as a copy of another."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from scoreledger.errors import InputError
from scoreledger.files import read_text, user_path
from scoreledger.runner.tasks.catalogue import BUILT_IN
from scoreledger.runner.tasks.task import load_task

TEMPLATE = BUILT_IN / "_template"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")
_NAME_LINE = re.compile(r"""(?ms)(^\[task\][^\[]*?^name\s*=\s*)["'].*?["']""")


def copy_task(original: Path, folder: Path) -> None:
    folder = user_path(folder)
    name = (target := folder.resolve()).name
    if not _NAME.fullmatch(name) or ".." in name:
        raise InputError(
            f"Harbor refuses the task name {name!r}: use letters, digits, hyphens and underscores"
        )
    if os.path.lexists(target) and not (target.is_dir() and not os.listdir(target)):
        raise InputError(f"{folder} is not a new or empty folder: name one that is")
    paths = load_task(original).hashes
    try:
        target.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=target) as draft:
            for path in paths:
                _copy(original / path, Path(draft, path))
            _rename(Path(draft, "task.toml"), name)
            for path in os.listdir(draft):
                Path(draft, path).rename(target / path)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error


def _copy(source: Path, copy: Path) -> None:
    """The copy is writable, wherever the original is installed."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, copy)
    if source.stat().st_mode & 0o100:
        copy.chmod(copy.stat().st_mode | 0o111)


def _rename(toml: Path, name: str) -> None:
    text = read_text(toml)
    toml.write_text(_NAME_LINE.sub(rf'\1"local/{name}"', text, count=1), "utf-8")

"""Copies the examples that come with the package to where a user can run and edit them."""

import os
from pathlib import Path

from scoreledger.errors import InputError
from scoreledger.files import replace_file, user_path
from scoreledger.runner.tasks.catalogue import BUILT_IN

_EXAMPLES = BUILT_IN.with_name("examples")  # in a clone and in a wheel alike


def copy_examples(folder: Path) -> tuple[list[str], list[str]]:
    """Returns the paths that it copied, and those that it left since the user has other content."""
    copied, kept = [], []
    for source in sorted(_EXAMPLES.rglob("*")):
        path = source.relative_to(_EXAMPLES)
        if not source.is_file() or "__pycache__" in path.parts:
            continue
        target, content = user_path(folder) / path, source.read_bytes()
        try:
            if not os.path.lexists(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                replace_file(target, content, mode=0o666)
                copied.append(str(folder / path))
            elif not target.is_file() or target.read_bytes() != content:
                kept.append(str(folder / path))
        except OSError as error:
            problem = f"cannot write {folder / path}: {error.strerror}"
            raise InputError(f"{problem}; name another folder") from error
    return copied, kept

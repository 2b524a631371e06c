"""Lets an archive be read as the folder that it holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scoreledger.api.scratch_folder import blocking_scratch_folder
from scoreledger.errors import InputError
from scoreledger.runner.exchange.archives import stem_of, unpack
from scoreledger.runner.exchange.find_jobs import is_archive


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """Any other path is given as it is."""
    if not is_archive(path):
        yield path
        return
    with blocking_scratch_folder() as scratch:
        # A sweep may be named after the folders above its job, so they are the archive's own.
        folder = scratch.joinpath(*path.parent.resolve().parts[1:], stem_of(path))
        unpack(path, folder)
        try:
            yield folder
        except InputError as error:
            raise InputError(as_given(str(error), folder, path)) from error


def as_given(message: str, folder: Path, path: Path) -> str:
    """Replaces the temporary folder's name in a message with the archive's."""
    return message.replace(str(folder), str(path))

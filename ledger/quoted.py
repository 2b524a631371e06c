"""Reads a file that quotes a key or a checkpoint."""

from pathlib import Path

from scoreledger.ledger.errors import InputError

_MAX_FILE_BYTES = 2**20


def read_quoted(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > _MAX_FILE_BYTES:
        raise InputError(f"{path} is over {_MAX_FILE_BYTES:,} bytes: copy its few lines to a file")
    is_wide = data[:2] in (b"\xff\xfe", b"\xfe\xff")  # as PowerShell redirects output
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")

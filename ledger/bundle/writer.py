"""Writes a bundle's zip file."""

import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Self

import msgspec
from isal import isal_zlib

from scoreledger.errors import InputError
from scoreledger.ledger.bundle import contents
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.salted_payloads import PayloadReader

_WRITE_BYTES = 2**20


class BundleWriter:
    """`path` is a new file, which an error leaves half written."""

    def __init__(self, path: Path, *, backup: bool) -> None:
        self._path = path
        self._backup = backup
        self._refs: set[str] = set()
        self._lines = bytearray()
        self._events: IO[bytes] | None = None

    def __enter__(self) -> Self:
        with self._naming_errors():
            self._path.touch(0o600 if self._backup else 0o666)
            self._zip = zipfile.ZipFile(self._path, "w")
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError), self._zip:  # only after an error is anything still open
            if self._events:
                self._events.close()

    def add_line(self, line: bytes) -> None:
        """Nothing else can be written from the first line until `end_lines`."""
        self._lines += line
        if len(self._lines) >= _WRITE_BYTES:
            self._flush_lines()

    def end_lines(self) -> None:
        events = self._flush_lines()
        with self._naming_errors():
            events.close()

    async def copy_blob(self, payloads: PayloadReader, ref: str) -> None:
        if ref in self._refs:
            return
        self._refs.add(ref)
        if len(self._refs) > contents.MAX_BLOBS:
            raise InputError(
                f"that is over {contents.MAX_BLOBS:,} blobs: export fewer sweeps at a time"
            )
        self._write(contents.BLOBS + ref, (await payloads.blob(ref)).data)

    def finish(
        self, anchor: Note, excerpt: contents.Excerpt | None, projections: Mapping[str, str]
    ) -> None:
        """`projections` are SQL, by name."""
        listing = msgspec.json.encode(contents.Contents(contents.FORMAT, excerpt, self._backup))
        if len(listing) > contents.MAX_CONTENTS_BYTES:
            raise InputError(
                "the proofs for that many episodes are too large: export the whole lab"
            )
        self._write(contents.CONTENTS, listing)
        self._write(contents.CHECKPOINT, anchor.text.encode())
        for name, text in sorted(projections.items()):
            self._write(contents.projection_member(name), text.encode())
        with self._naming_errors():
            self._zip.close()
            with self._path.open("rb") as file:
                os.fsync(file.fileno())

    def _flush_lines(self) -> IO[bytes]:
        with self._naming_errors():
            self._events = self._events or self._open(contents.EVENTS, is_large=True)
            self._events.write(self._lines)
        self._lines.clear()
        return self._events

    def _write(self, name: str, data: bytes) -> None:
        with self._naming_errors(), self._open(name) as member:
            member.write(data)

    def _open(self, name: str, *, is_large: bool = False) -> IO[bytes]:
        """It bears no date of its own: the events have theirs."""
        info = zipfile.ZipInfo(name)
        info.compress_type, info.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
        member = self._zip.open(info, "w", force_zip64=is_large)
        # ISA-L deflates ten times as fast as zlib. zipfile has no public way to choose it.
        member._compressor = isal_zlib.compressobj(wbits=-isal_zlib.MAX_WBITS)  # type: ignore[attr-defined]
        return member

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot write in {self._path.parent}: {error.strerror}") from error

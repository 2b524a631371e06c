"""Reads a stranger's bundle, verified and folded, in bounded memory and with no server."""

import io
import re
import zipfile
import zlib
from collections.abc import AsyncIterator, Callable, Collection, Generator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import IO

from scoreledger.errors import InputError, VerificationError
from scoreledger.ledger import parallel_parsing
from scoreledger.ledger.bundle import contents
from scoreledger.ledger.bundle.excerpt_proofs import ExcerptVerifier
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.events import SweepEpisode
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.parallel_parsing import Batches, Lines
from scoreledger.ledger.public_keys import PublicKey
from scoreledger.ledger.records import Record, parse_record
from scoreledger.ledger.replay_state import Replay, Visit
from scoreledger.ledger.salted_payloads import MAX_BLOB_BYTES, Blob, PayloadReader
from scoreledger.ledger.verifier import ChainVerifier, LedgerVerifier, LogVerifier, Signatures

_FILES = {
    contents.CONTENTS: contents.MAX_CONTENTS_BYTES,
    contents.CHECKPOINT: contents.MAX_CHECKPOINT_BYTES,
    contents.EVENTS: 2**40,
}
_BLOB_NAME = re.compile(rf"{contents.BLOBS}[0-9a-f]{{64}}")
_PROJECTION = re.compile(rf"{contents.PROJECTIONS}({contents.PROJECTION_NAME.pattern})\.sql")
_FOLDERS = (contents.BLOBS, contents.PROJECTIONS)
_DIRECTORY_ENTRY = b"PK\x01\x02"
_OTHER_MEMBERS = len(_FILES) + len(_FOLDERS) + contents.MAX_PROJECTIONS
_MAX_DIRECTORY_BYTES = 160 * contents.MAX_BLOBS
_READ_BYTES = 2**20
_BLOCK_BYTES = 2**17
_USUAL_LINE_BYTES = 800
_ENCRYPTED = 1
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError)


@asynccontextmanager
async def replay_bundle(
    path: Path,
    visit: Visit,
    key: PublicKey | None,
    published: Sequence[Note],
    signatures: Signatures,
) -> AsyncIterator[Replay]:
    with open_archive(path) as archive:
        excerpt = contents.decode_contents(archive.read(contents.CONTENTS)).excerpt
        own = archive.checkpoint()
        verifier: LedgerVerifier
        if excerpt:
            verifier = ExcerptVerifier(key, own, published, excerpt, signatures)
            state = LabState(held=verifier.episodes)
        else:
            verifier, state = LogVerifier(key, [*published, own], signatures), LabState()

        def take(line: bytes | Record, number: int) -> None:
            record = verifier.add(line, f"line {number} of {contents.EVENTS}")
            if not excerpt and number > own.checkpoint.size:
                raise VerificationError(f"{record.place} was added after {own.place}")
            if not record.is_withheld:
                event = record.event()
                state.apply(event)
                visit(record, event, state)
            elif record.envelope.type == SweepEpisode.TYPE:
                state.count_withheld_plan(record.envelope.chain)

        with verifier.naming_damage():
            async with aclosing(archive.batches()) as batches:
                async for batch in batches:
                    for part in batch:
                        for number, line in enumerate(part.lines, start=part.number):
                            take(line, number)
            verifier.finish()
        refs = archive.refs()
        state.finish(lambda hidden_tree: hidden_tree not in refs)
        if isinstance(verifier, ExcerptVerifier):
            verifier.check_scope(state)

        yield Replay(
            state=state,
            keys=verifier.keys,
            heads=verifier.heads,
            events=verifier.size,
            last_time=verifier.last_time,
            anchor=own,
            blobs=PayloadReader(archive, state.redacted),
            hidden=PayloadReader(archive, state.redacted),
            may_withhold=True,
            anchored=verifier.anchored(published),
            bundled=refs,
            registration=excerpt.registration if excerpt else None,
            receipts=verifier.receipts if isinstance(verifier, ExcerptVerifier) else None,
            projections=archive.projections(),
        )


@contextmanager
def open_archive(path: Path) -> Iterator["Archive"]:
    if path.is_fifo():  # to open it would block, and a zip file is read from its end
        raise InputError(f"{path} is a pipe: save the bundle as a file")
    try:
        file = BoundedZipReader(io.FileIO(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    with file:
        try:
            zip_file = zipfile.ZipFile(file)
        except InputError:
            raise
        except (*_DAMAGE, OSError) as error:
            raise InputError(
                f"{path} is no zip file, or is cut short ({error}): name a whole bundle"
            ) from error
        yield Archive(zip_file, path)


class Archive:
    """A bundle's zip file. Nothing of it is ever unpacked to a path."""

    def __init__(self, zip_file: zipfile.ZipFile, path: Path) -> None:
        self._zip = zip_file
        self._path = path
        self._members: dict[str, zipfile.ZipInfo] = {}
        for member in zip_file.infolist():
            if not member.filename == member.orig_filename in _FOLDERS:
                self._admit(member)
        if lacking := [name for name in _FILES if name not in self._members]:
            raise InputError(f"{path} is no bundle: it has no {lacking[0]}")

    def refs(self) -> set[str]:
        blobs = (name for name in self._members if name.startswith(contents.BLOBS))
        return {name.removeprefix(contents.BLOBS) for name in blobs}

    def projections(self) -> dict[str, str]:
        """The SQL of each, by the name of its table."""
        found = list(filter(None, map(_PROJECTION.fullmatch, self._members)))
        if len(found) > contents.MAX_PROJECTIONS:
            raise InputError(f"{self._path} has more than {contents.MAX_PROJECTIONS} projections")
        return {one[1]: self.read(one[0]).decode(errors="replace") for one in found}

    def read(self, name: str) -> bytes:
        return b"".join(self._chunks(name))

    def checkpoint(self) -> Note:
        text = self.read(contents.CHECKPOINT).decode(errors="replace")
        return Note.parse(text, "the bundle's checkpoint")

    def lines(self) -> Generator[bytes]:
        with closing(self._blocks_of_lines()) as blocks:
            for block in blocks:
                yield from block

    def batches(self) -> Batches:
        """The lines of its log. Those of a long one come parsed."""
        events = self._members[contents.EVENTS].file_size / _USUAL_LINE_BYTES
        if events < parallel_parsing.WORTH_A_SECOND_PROCESS:
            return self.unparsed_batches()
        return parallel_parsing.parsed_in_parallel(partial(_batches_in, self._path.resolve()))

    async def unparsed_batches(self) -> Batches:
        number = 1
        with closing(self._blocks_of_lines()) as blocks:
            for block in blocks:
                yield [Lines(number, [*block])]
                number += len(block)

    def read_chains(
        self, verifier: ChainVerifier, chains: Collection[str], visit: Callable[[Record], None]
    ) -> None:
        """What `visit` gathers is trustworthy once this returns."""
        with closing(self.lines()) as lines, verifier.naming_damage():
            for number, line in enumerate(lines if chains else (), start=1):
                with suppress(ValueError):  # the verifier names the damage
                    if parse_record(line).envelope.chain not in chains:
                        continue
                visit(verifier.add(line, f"line {number} of {contents.EVENTS}"))
        verifier.finish()

    async def has(self, ref: str) -> bool:
        return contents.BLOBS + ref in self._members

    async def fetch(self, ref: str, most_bytes: int) -> Blob:
        if self._blob(ref).file_size > most_bytes:
            raise VerificationError(f"blob {ref} is over {most_bytes:,} bytes")
        blob = Blob.of(self.read(contents.BLOBS + ref))
        _check_ref(ref, blob.ref)
        return blob

    async def check(self, ref: str) -> None:
        found = sha256()
        for chunk in self._chunks(self._blob(ref).filename):
            found.update(chunk)
        _check_ref(ref, found.hexdigest())

    def _blocks_of_lines(self) -> Generator[list[bytes]]:
        with self._open(contents.EVENTS) as member:
            buffered = io.BufferedReader(member, _READ_BYTES)  # type: ignore[type-var]
            while block := buffered.read(_BLOCK_BYTES) + buffered.readline(contents.MAX_LINE_BYTES):
                lines = io.BytesIO(block).readlines()
                if len(lines[-1]) >= contents.MAX_LINE_BYTES:  # the others are within a block
                    raise VerificationError(
                        f"{contents.EVENTS} has a line of over {contents.MAX_LINE_BYTES:,} bytes"
                    )
                yield lines

    def _blob(self, ref: str) -> zipfile.ZipInfo:
        if member := self._members.get(contents.BLOBS + ref):
            return member
        raise VerificationError(f"blob {ref[:64]} is missing from the bundle")

    def _chunks(self, name: str) -> Iterator[bytes]:
        with self._open(name) as member:
            while chunk := member.read(_READ_BYTES):
                yield chunk

    @contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with self._zip.open(self._members[name]) as member:
                yield member
        except (*_DAMAGE, OSError) as error:
            why = str(error) or "it ends early"
            raise VerificationError(
                f"{name} in {self._path} is damaged or cut short ({why})"
            ) from error

    def _admit(self, member: zipfile.ZipInfo) -> None:
        name = member.orig_filename
        most_bytes = MAX_BLOB_BYTES if _BLOB_NAME.fullmatch(name) else _FILES.get(name)
        if _PROJECTION.fullmatch(name):
            most_bytes = contents.MAX_PROJECTION_BYTES
        if most_bytes is None:
            problem = "has a path that no bundle has"
        elif member.filename != name:  # other tools would unpack it under the second
            problem = "has a second name"
        elif name in self._members:
            problem = "comes twice"
        elif member.file_size > most_bytes:
            problem = f"is over {most_bytes:,} bytes"
        elif member.flag_bits & _ENCRYPTED:
            problem = "is encrypted"
        elif member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            problem = "is compressed by another method than deflate"
        else:
            self._members[name] = member
            return
        raise InputError(
            f"{self._path} is refused: its member {name[:100]!r} {problem}; "
            "ask for the file that `scoreledger export` wrote"
        )


class BoundedZipReader(io.BufferedReader):
    """zipfile reads a whole directory of members at once, however large it claims to be."""

    def read(self, size: int | None = -1, /) -> bytes:
        if (size or 0) <= _MAX_DIRECTORY_BYTES:
            data = super().read(size)
            is_small = len(data) <= 2 * _READ_BYTES
            if is_small or data.count(_DIRECTORY_ENTRY) <= contents.MAX_BLOBS + _OTHER_MEMBERS:
                return data
        raise InputError(f"{self.name} has more than {contents.MAX_BLOBS:,} members")


async def _batches_in(path: Path) -> Batches:
    with open_archive(path) as archive:
        async for batch in archive.unparsed_batches():
            yield batch


def _check_ref(ref: str, found: str) -> None:
    if found != ref:
        raise VerificationError(f"blob {ref} was changed or swapped")

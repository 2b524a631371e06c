"""Commands that prove: key and verify."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scoreledger.cli import options as o
from scoreledger.cli.text import counted
from scoreledger.ledger.errors import InputError

if TYPE_CHECKING:
    from scoreledger.ledger.keys import PublicKey

_MAX_FILE_BYTES = 2**16


def key(lab: o.Lab = o.DEFAULT_LAB) -> None:
    """Print the lab's public key."""
    from scoreledger.ledger.host.folder import LabFolder
    from scoreledger.ledger.host.reader import public_key_of

    folder = LabFolder.at(lab)
    folder.must_exist()
    print(public_key_of(folder))


def verify(
    trusted: Annotated[
        str | None,
        typer.Option("--key", metavar="KEY", help="The public key that you trust, or its file."),
    ] = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="An earlier checkpoint that the log must extend."),
    ] = None,
    lab: o.Lab = o.DEFAULT_LAB,
) -> None:
    """Check every signature, chain, rule and stored file."""
    import asyncio

    from scoreledger.ledger.checkpoints import open_checkpoint
    from scoreledger.ledger.host.folder import LabFolder
    from scoreledger.ledger.host.reader import public_key_of
    from scoreledger.ledger.host.verification import verify_lab

    folder = LabFolder.at(lab)
    folder.must_exist()
    signer = public_key_of(folder) if trusted is None else _parse_key(trusted)
    published = [open_checkpoint(_read(checkpoint), signer, str(checkpoint))] if checkpoint else []
    found = asyncio.run(verify_lab(folder, signer, published))

    episodes = counted(len(found.state.episodes), "episode")
    print(f"verified: {counted(found.events, 'event')}, {episodes}, {counted(found.blobs, 'blob')}")
    print(f"signed by {found.key}")
    if trusted is None:
        print("  the signer is unchecked: this is the lab's own word; give --key to check it")
    print(f"the checkpoint covers the first {counted(found.checkpoint.size, 'event')}")
    for earlier in published:
        print(f"the log extends the given checkpoint of {counted(earlier.size, 'event')}")
    for time in found.state.reanchored_at:
        print(
            f"note: on {datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC the checkpoint file "
            "was missing; only a checkpoint kept elsewhere can show that no tail was lost then"
        )


def _parse_key(given: str) -> "PublicKey":
    import os

    from scoreledger.ledger.keys import PublicKey

    is_file = os.path.isfile(given)
    text = _read(Path(given)) if is_file else given
    try:
        return PublicKey.parse(text)
    except ValueError as error:
        raise InputError(
            "--key takes what `scoreledger key` prints (ed25519: and 64 hex digits), "
            "or a file that holds it"
        ) from error


def _read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = file.read(_MAX_FILE_BYTES).strip().split("\n")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    return "".join(f"{line.strip()}\n" for line in lines)

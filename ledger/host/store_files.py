"""What must be done to the store's files before nats-server opens them."""

import shutil
from hashlib import sha256
from pathlib import Path

from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.host.replacing import replace_file

# In a block, each message begins with its whole length: 4 bytes, whose top bit is a flag.
_LENGTH_MASK = 2**31 - 1
_SHORTEST_MESSAGE = 30


def remove_half_made_streams(folder: LabFolder) -> None:
    """A server that was killed while it made a stream can leave its settings with no checksum.

    Made again over those, the stream would work, and then be passed over at every restart.
    """
    for stream in folder.store.glob("jetstream/*/streams/*/"):
        is_made = all(_has_content(stream / name) for name in ("meta.inf", "meta.sum"))
        if not is_made and not any(map(_has_content, stream.glob("msgs/*.blk"))):
            shutil.rmtree(stream)


def copy_damaged_blocks(folder: LabFolder) -> None:
    """The server drops all that follows a message whose length is damaged.

    Without a copy, one flipped bit and a mere `verify` would destroy intact events.
    """
    for block in folder.log_blocks():
        data = block.read_bytes()
        if not _is_whole(data):
            folder.damaged.mkdir(exist_ok=True)
            name = f"{block.stem}-{sha256(data).hexdigest()[:8]}.blk"
            replace_file(folder.damaged / name, data, mode=0o600)


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _is_whole(block: bytes) -> bool:
    offset = 0
    while offset < len(block):
        length = int.from_bytes(block[offset : offset + 4], "little") & _LENGTH_MASK
        if length < _SHORTEST_MESSAGE:
            return False
        offset += length
    return offset == len(block)

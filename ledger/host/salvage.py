"""Keeps a copy of any file of the log that nats-server would cut short when it opens the store.

The server drops all that follows a message whose length is damaged. Without the copy, one flipped
bit and a mere `verify` would destroy intact events.
"""

from hashlib import sha256

from scoreledger.ledger.host.folder import LabFolder, replace_file
from scoreledger.ledger.store import names

# In a block, each message begins with its whole length: 4 bytes, whose top bit is a flag.
_LENGTH_MASK = 2**31 - 1
_SHORTEST_MESSAGE = 30


def copy_damaged_blocks(folder: LabFolder) -> None:
    for block in folder.store.glob(f"jetstream/*/streams/{names.EVENTS}/msgs/*.blk"):
        data = block.read_bytes()
        if not _is_whole(data):
            folder.damaged.mkdir(exist_ok=True)
            name = f"{block.stem}-{sha256(data).hexdigest()[:8]}.blk"
            replace_file(folder.damaged / name, data, mode=0o600)


def _is_whole(block: bytes) -> bool:
    offset = 0
    while offset < len(block):
        length = int.from_bytes(block[offset : offset + 4], "little") & _LENGTH_MASK
        if length < _SHORTEST_MESSAGE:
            return False
        offset += length
    return offset == len(block)

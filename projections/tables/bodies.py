"""The rows of the table `bodies`: the stored bytes that transcripts and flags are made from.

An episode's rows are its model calls. Rows of no episode are its agent's record and its task's
answer key, which many episodes share.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from scoreledger.errors import RedactedError
from scoreledger.ledger.answer_key import AnswerKey, files_to_read
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.replay_state import Replay
from scoreledger.ledger.salted_payloads import read_ahead
from scoreledger.ledger.trees.file_names import decode_name
from scoreledger.ledger.trees.task_from_trees import TaskFiles

_PIECE_BYTES = 2**22  # so that a row fits a line of JSON


class BodyRow(msgspec.Struct, gc=False):
    """A long body has several, one after another. One with no `content` was redacted."""

    seq: int
    subject: str | None
    try_number: int | None
    time: float
    type: str
    body: Any
    ref: str
    content: bytes | None = None

    def holding(self, content: bytes) -> Iterator["BodyRow"]:
        for start in range(0, len(content) or 1, _PIECE_BYTES):
            yield msgspec.structs.replace(self, content=content[start : start + _PIECE_BYTES])


def task_ref(spec: EpisodeSpec) -> str | None:
    return spec.task_digest if spec.public_tree or spec.setup_tree else None


async def shared_rows(starts: Iterable[tuple[int, EpisodeSpec]], log: Replay) -> list[BodyRow]:
    """For the episodes that began at these places in the log."""
    rows, done = list[BodyRow](), set[str]()
    for seq, spec in starts:
        if (task := task_ref(spec)) is None:
            continue
        for ref in {task, spec.agent_ref} - done:
            with suppress(RedactedError):
                content = await (_answer_key(spec, log) if ref == task else log.blobs.get(ref))
                rows += BodyRow(seq, None, None, 0.0, "shared", None, ref).holding(content)
            done.add(ref)
    return rows


async def _answer_key(spec: EpisodeSpec, log: Replay) -> bytes:
    """Without hidden files, so that a lab and its bundle have the same flags."""
    if not log.reads_hidden:
        spec = msgspec.structs.replace(spec, private_tree=None)
    task = await TaskFiles.of(spec, log.blobs, log.hidden, with_hidden=False)
    lost = task.redacted
    files = {
        decode_name(path): entry
        for path, entry in task.entries.items()
        if entry.kind == "file" and entry.pieces and path not in lost
    }
    paths = files_to_read({path: entry.size for path, entry in files.items()})
    pieces = read_ahead((files[path].pieces[0] for path in paths), task.piece)
    contents = dict(zip(paths, [piece async for piece in pieces], strict=True))
    return msgspec.json.encode(AnswerKey.of(contents))

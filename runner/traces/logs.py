"""Text logs: all of a short one, and the ends of a long one."""

import codecs
import os
import re
from collections.abc import Iterator

from scoreledger.ledger.traces import TraceEntry
from scoreledger.runner.traces.files import Files

_CHUNK_BYTES = 2**20
# A terminal's, or Windows'; a lone \r starts no new line. Each run of \r is tried only once.
_LINE_END = re.compile(r"(?<!\r)\r+\n")


def log_entries(files: Files, name: str, *, head: int, tail: int) -> Iterator[TraceEntry]:
    """About `head` bytes from its start and `tail` from its end, cut between lines if it can be."""

    def entry(line: int, data: bytes) -> TraceEntry:
        text = _LINE_END.sub("\n", data.removeprefix(codecs.BOM_UTF8).decode(errors="replace"))
        return TraceEntry("trial.log", files.label(name), line, data={"text": text})

    with files.open(name) as file:
        descriptor = file.fileno()
        if (size := os.fstat(descriptor).st_size) <= head + tail:
            if size:
                yield entry(1, files.mask.read(descriptor, 0, size))
            return
        if head:
            start = files.mask.read(descriptor, 0, head)
            yield entry(1, start[: start.rfind(b"\n") + 1] or start)
        end = files.mask.read(descriptor, size - tail, tail)
        end = end[end.find(b"\n", 0, tail // 2) + 1 :]
        skipped = size - len(end)
        lines = sum(
            os.pread(descriptor, min(_CHUNK_BYTES, skipped - offset), offset).count(b"\n")
            for offset in range(0, skipped, _CHUNK_BYTES)
        )
        yield entry(lines + 1, end)

"""Runs an import through the judge's own code, with lists in place of the server."""

import asyncio

import msgspec

from scoreledger.errors import VerificationError
from scoreledger.judge import protocol as p
from scoreledger.judge import sweeps
from scoreledger.judge.imported_episodes import import_episode
from scoreledger.judge.writer import LogWriter
from scoreledger.ledger.bundle.contents import MAX_LINE_BYTES
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.records import parse_record
from scoreledger.ledger.traces import unpack
from scoreledger.runner.exchange.import_recorder import Recorder
from tests.support.logs import KEY


class _Writer(LogWriter):
    async def flush(self, chain, through_index=None):
        """Whatever the judge logs, a reader of its bundle must be able to fold."""
        while staged := self._outboxes[chain].staged:
            line = staged.popleft()
            assert len(line) < MAX_LINE_BYTES
            self.read.apply(parse_record(line).event())


class _Session:
    salt_key = KEY.salt_key

    def __init__(self):
        self.judge = self.blobs = self
        self.log = _Writer(None, KEY)
        self.log.read = LabState()

    async def ask(self, request):
        match request := p.decode_call(p.encode(p.Call("", request))).request:
            case p.Plan():
                await sweeps.plan(self.log, request)
            case p.Import():
                await import_episode(self.log, request)
            case p.Settle():
                await sweeps.seal_if_settled(self.log, request.sweep)

    async def put(self, blob):
        msgspec.json.decode(blob.content)

    async def fill_from_thread(self, _, fill):
        return fill(lambda batch: f"{len(unpack(batch))} entries")


def import_twice(jobs):
    """The second time must find nothing new."""

    async def record():
        recorder = Recorder(session, session.log.read)
        return [match for job in jobs for match in (await recorder.record(job)).matches]

    session = _Session()
    try:
        asyncio.run(record())
        assert all(match.is_logged for match in asyncio.run(record()))
    except VerificationError as error:
        raise AssertionError("the judge would stop at this import") from error
    return session.log.read

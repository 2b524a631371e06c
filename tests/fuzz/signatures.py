"""Records, checkpoints and keys: whatever verifies must be what the key's holder signed."""

from contextlib import suppress
from functools import cache

from scoreledger.errors import ScoreledgerError, VerificationError
from scoreledger.ledger.checkpoints import Note, find_note
from scoreledger.ledger.public_keys import PublicKey
from scoreledger.ledger.records import Head, parse_record
from scoreledger.ledger.verifier import ChainVerifier
from tests.support.logs import KEY, Log, graded, started, submission, verdict

LOG = Log(started(), submission(0, 1.5), verdict(0, 0.5), graded(0.5, 0))


def record_seeds():
    return LOG.lines()


def read_record(line, _):
    verifier = ChainVerifier([KEY.public], None, "every")
    with suppress(ValueError):  # the verifier says so
        record = parse_record(line)
        verifier.heads[record.envelope.chain] = Head(record.envelope.index, record.envelope.prev)
    record = verifier.add(line, "the line")
    record.event()
    [signed] = [one for one in LOG.records if one.hash == record.hash]
    assert line in (signed.line(), signed.without(signed.event().payloads).line())


@cache
def _checkpoint():
    return LOG.checkpoint()


def checkpoint_seeds():
    note = _checkpoint().signed_by(KEY)
    quoted = "".join(f"> {line}\r\n" for line in note.splitlines())
    return [text.encode() for text in (note, quoted, " ".join(note.split()), str(KEY.public))]


def read_checkpoint(data, _):
    text = data.decode(errors="replace")
    with suppress(ValueError):
        key = PublicKey.parse(text)
        assert PublicKey.parse(str(key)) == key
        assert key.signed(b"", KEY.sign(b"")) == (key == KEY.public)
        assert not key.signed(b"", key.raw + bytes(32))  # which a key of small order would take
        return
    notes = []
    for read in (Note.parse, find_note):
        with suppress(ScoreledgerError):
            notes.append(read(text, "the text"))
    if not (signed := [note for note in notes if note.is_signed_by(KEY.public)]):
        raise VerificationError("it holds no signed checkpoint")
    assert {note.checkpoint for note in signed} == {_checkpoint()}

"""Appends to a chain by compare-and-set."""

from scoreledger.ledger.store import names
from scoreledger.ledger.store.jetstream import WRONG_LAST_SEQUENCE, get_message, refused, send
from scoreledger.ledger.store.link import Attempts, Link, NoAnswerError

MAX_MESSAGE_BYTES = 512 * 2**10  # well under the server's limit, which headers count towards


class ConflictError(Exception):
    """Another writer extended the chain first."""


async def append(link: Link, chain: str, records: bytes, after: int) -> int:
    """Stores whole records as one message, if the chain's last message is number `after`.

    Gives the new message's number once it is on disk. Keep one call in flight per chain: after
    a rejected message, the server would accept later ones behind a rival's.
    """
    subject = names.chain_subject(chain)
    headers = {"Nats-Expected-Last-Subject-Sequence": str(after)}
    async for _ in Attempts("append to the log"):
        try:
            ack = await send(link, subject, records, headers)
        except NoAnswerError:
            continue
        if ack.error is None:
            return ack.seq
        if ack.error.err_code not in WRONG_LAST_SEQUENCE:
            raise refused(ack.error)
        # Our own earlier attempt may have landed with its acknowledgement lost.
        successor = await get_message(link, names.EVENTS, seq=after + 1, next_by_subj=subject)
        if successor is not None:
            if successor.data != records:
                raise ConflictError(chain)
            return successor.seq
    raise AssertionError("Attempts raises when it gives up")

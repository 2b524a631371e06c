"""Gets a checkpoint from the judge, has the parties sign it, and has the judge log the receipt."""

import asyncio
from collections.abc import Sequence

from scoreledger.judge import protocol as p
from scoreledger.lab.services import connect_to
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.events import Receipt
from scoreledger.ledger.merkle import Prover
from scoreledger.ledger.store.log import LogReader
from scoreledger.ledger.verifier import LogVerifier
from scoreledger.runner.lab_session import Session
from scoreledger.runner.receipts.clients import (
    ForkError,
    NoReceiptError,
    OtherSizeError,
    UnknownLogError,
    get_cosignatures,
    get_timestamp,
)
from scoreledger.runner.receipts.parties import Party

_MAX_ROUNDS = 3

type Failures = dict[Party, NoReceiptError]


class ReceiptCollector:
    """It follows the log itself, since a witness needs a proof from whatever size it saw last."""

    def __init__(self, session: Session, parties: Sequence[Party]) -> None:
        self.parties = parties
        self._session = session
        self._verifier = LogVerifier(None, [])
        self._tree = Prover()
        self._last_message = 0
        self._reading = asyncio.Lock()
        self._cosigned_sizes: dict[Party, int] = {}

    async def collect(self, text: str | None = None) -> Failures:
        """For that checkpoint, or else one of the log as it is now. Gives who did not sign."""
        failures = await self._round(self.parties, text)
        # Another command of this lab may have given a witness a later checkpoint meanwhile.
        for _ in range(_MAX_ROUNDS - 1):
            overtaken = [one for one, why in failures.items() if isinstance(why, OtherSizeError)]
            if overtaken:
                failures = {one: why for one, why in failures.items() if one not in overtaken}
                failures |= await self._round(overtaken, None)
        return failures

    async def _round(self, parties: Sequence[Party], text: str | None) -> Failures:
        if text is None:
            reply = await self._session.judge.ask(p.GetCheckpoint())
            assert isinstance(reply, p.Published)
            text = reply.text
        note = Note.parse(text, "the judge's checkpoint")
        timestamps, cosignatures, failures = list[bytes](), list[str](), {}

        async def ask(party: Party) -> None:
            try:
                if party.kind == "timestamp":
                    timestamps.append(await get_timestamp(party, note))
                else:
                    cosignatures.extend(await self._cosign(party, note))
            except NoReceiptError as error:
                failures[party] = error

        await asyncio.gather(*map(ask, parties))
        if timestamps or cosignatures:
            receipt = Receipt(text, tuple(timestamps), tuple(cosignatures))
            await self._session.judge.ask(p.LogReceipt(receipt))
        return {party: failures[party] for party in parties if party in failures}

    async def _cosign(self, witness: Party, note: Note) -> list[str]:
        try:
            return await self._submit(witness, note, self._cosigned_sizes.get(witness, 0))
        except OtherSizeError as told:
            return await self._submit(witness, note, told.size)

    async def _submit(self, witness: Party, note: Note, old_size: int) -> list[str]:
        size, proof = note.checkpoint.size, []
        if old_size:
            await self._read_log()
            if old_size > self._tree.size:
                raise ForkError
            if old_size > size:
                raise OtherSizeError(old_size)
            proof = self._tree.consistency(old_size, size)
        lines = await get_cosignatures(witness, note, old_size, proof)
        self._cosigned_sizes[witness] = size
        return lines

    async def _read_log(self) -> None:
        def after_message(number: int) -> None:
            self._last_message = number

        async with self._reading, connect_to(self._session.folder, "auditor") as connection:
            reader = LogReader(connection, self._verifier, self._last_message)
            await reader.catch_up(lambda record, _: self._tree.append(record.hash), after_message)


def explain(party: Party, why: NoReceiptError) -> str:
    match why:
        case ForkError():
            return (
                f"{party} REFUSES this log, since it has cosigned another history of the lab. "
                "A copy of the lab has been run, or this one was restored from a backup: "
                "only the history that the witness saw can get its receipts"
            )
        case UnknownLogError():
            return f"{party} {why}: check its URL, and give its operator `scoreledger key --vkey`"
    return f"{party} {why}"

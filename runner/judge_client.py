"""Asks the judge until it answers, and starts it again if it has died."""

import itertools
import secrets

from scoreledger.judge import protocol as p
from scoreledger.ledger import errors
from scoreledger.ledger.host.service import Service
from scoreledger.ledger.store import names
from scoreledger.ledger.store.link import Link, NoAnswerError, attempts

_TIMEOUT_SEC = 3 * p.PENDING_AFTER_SEC
_ERRORS = {
    "input": errors.InputError,
    "verification": errors.VerificationError,
    "store": errors.StoreError,
    "upgrade": errors.UpgradeNeededError,
}


class JudgeClient:
    def __init__(self, link: Link, service: Service) -> None:
        self._link = link
        self._service = service
        self._call_ids = itertools.count(secrets.randbits(96))
        self._gave_up: errors.StoreError | None = None

    async def ask(self, request: p.Request) -> p.Reply:
        call = p.encode(p.Call(f"{next(self._call_ids):x}", request))
        while isinstance(reply := await self._send(call), p.Pending):
            pass
        if isinstance(reply, p.Failure):
            raise _ERRORS[reply.kind](reply.text)
        return reply

    async def _send(self, call: bytes) -> p.Reply:
        if self._gave_up:
            raise self._gave_up  # so that stopping does not wait as long again for each episode
        try:
            async for _ in attempts("reach the lab's judge"):
                try:
                    answer = await self._link.request(names.JUDGE, call, _TIMEOUT_SEC)
                except NoAnswerError:
                    self._service.ensure_running()
                    continue
                self._service.answered()
                return p.decode_reply(answer)
        except errors.StoreError as error:
            self._gave_up = error
            raise
        raise AssertionError("attempts() raises when it gives up")

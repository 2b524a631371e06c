"""Asks the judge until it answers, and starts it again if it has died."""

import itertools
import secrets
import time

from scoreledger.judge import protocol as p
from scoreledger.ledger import errors
from scoreledger.ledger.host.service import Service
from scoreledger.ledger.store.link import Attempts, Link, NoAnswerError

_TIMEOUT_SEC = 3 * p.PENDING_AFTER_SEC
_RESPITE_SEC = 5.0  # after which judges that were given up are tried again
_ERRORS = {
    "input": errors.InputError,
    "verification": errors.VerificationError,
    "store": errors.StoreError,
    "upgrade": errors.UpgradeNeededError,
}


class JudgeClient:
    def __init__(self, link: Link, service: Service | None = None) -> None:
        """Without a `service`, the judges are someone else's to start."""
        self._link = link
        self._service = service
        self._call_ids = itertools.count(secrets.randbits(96))
        self._gave_up: errors.StoreError | None = None
        self._gave_up_at = 0.0

    async def ask(self, request: p.Request) -> p.Reply:
        subject, call = (
            p.subject_of(request),
            p.encode(p.Call(f"{next(self._call_ids):x}", request)),
        )
        while isinstance(reply := await self._send(subject, call), p.Pending):
            pass
        if isinstance(reply, p.Failure):
            raise _ERRORS[reply.kind](reply.text)
        return reply

    async def _send(self, subject: str, call: bytes) -> p.Reply:
        if self._gave_up and (self._service or time.monotonic() < self._gave_up_at + _RESPITE_SEC):
            raise self._gave_up  # so that stopping does not wait as long again for each episode
        try:
            async for _ in Attempts("reach the lab's judge"):
                try:
                    answer = await self._link.request(subject, call, _TIMEOUT_SEC)
                except NoAnswerError:
                    if self._service:
                        self._service.ensure_running()
                    continue
                if self._service:
                    self._service.answered()
                return p.decode_reply(answer)
        except errors.StoreError as error:
            self._gave_up, self._gave_up_at = error, time.monotonic()
            raise
        raise AssertionError("Attempts raises when it gives up")

"""Watches, from a thread, where the log of a lab at a URL ends."""

import asyncio
import threading

from scoreledger.ledger.errors import ScoreledgerError
from scoreledger.ledger.host.access import link_to
from scoreledger.ledger.host.remote import RemoteLab
from scoreledger.ledger.store.jetstream import last_sequence
from scoreledger.ledger.store.link import Link

_EVERY_SEC = 0.5


class Lookout:
    def __init__(self, lab: RemoteLab) -> None:
        self._latest: int | str | None = None
        self._has_looked = threading.Event()
        watching = self._watch(link_to(lab, "auditor"))
        threading.Thread(target=asyncio.run, args=[watching], daemon=True).start()

    def sighting(self) -> int | str | None:
        """The number of the log's last message, or why that is not to be had."""
        self._has_looked.wait()
        return self._latest

    async def _watch(self, link: Link) -> None:
        while True:
            try:
                self._latest = await last_sequence(link)
            except ScoreledgerError as error:
                self._latest = str(error)
            finally:
                self._has_looked.set()
            await asyncio.sleep(_EVERY_SEC)

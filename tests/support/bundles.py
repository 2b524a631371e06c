"""Opens bundles as a reader does, and alters them as a forger would."""

import asyncio

from scoreledger.ledger.source import Source
from scoreledger.ledger.verification import verified


def verify(location, key=None, *published):
    async def check():
        async with verified(Source.at(location, key, published)) as found:
            return found

    return asyncio.run(check())

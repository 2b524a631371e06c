"""Takes receipts for a registered sweep while it runs, and when it ends. No episode waits."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from scoreledger.errors import StoreError
from scoreledger.judge import protocol as p
from scoreledger.runner.lab_session import Session
from scoreledger.runner.planning.plan import Plan

_SHORTEST_PAUSE_SEC = 60.0
_GET_LATER = "scoreledger checkpoint"


@asynccontextmanager
async def taking_receipts(
    session: Session, plan: Plan, try_ended: asyncio.Event, warn: Callable[[str], None]
) -> AsyncIterator[None]:
    """Wraps the run of any plan. Set `try_ended` whenever there is a new result to cover."""
    name = plan.header.name
    registered = await session.judge.ask(p.FindRegistered(name))
    assert isinstance(registered, p.Logged)
    if plan.id not in registered.hashes:
        if registered.hashes:
            warn(
                f"this run is NOT registered: the sweep {name} was registered with another plan, "
                "so its file, its tasks, its agents, its retries or the options differ"
            )
        yield
        return

    from scoreledger.runner.receipts.clients import ForkError
    from scoreledger.runner.receipts.collector import ReceiptCollector, explain
    from scoreledger.runner.receipts.parties import saved_parties

    if not (parties := saved_parties(session, plan.id)):
        warn(
            f"the sweep {name} was registered on another machine or by another user, so this run "
            f"gets no receipts: get them with `{_GET_LATER} --timestamp URL --witness URL`"
        )
        yield
        return
    collector, told = ReceiptCollector(session, parties), set[str]()

    async def after_results() -> None:
        while await try_ended.wait():
            try_ended.clear()
            with suppress(StoreError):  # the episodes meet it too, and report it
                problems = {explain(*one) for one in (await collector.collect()).items()}
                for problem in sorted(problems - told):
                    warn(f"the sweep continues without a receipt: {problem}")
                told.update(problems)
            await asyncio.sleep(_SHORTEST_PAUSE_SEC)

    background = asyncio.create_task(after_results())
    try:
        yield
    finally:
        background.cancel()
        await asyncio.wait([background])
    if not background.cancelled():
        background.result()
    for party, why in (await collector.collect()).items():
        fix = f". Get it later with `{_GET_LATER} --{party.kind} URL`"
        problem = explain(party, why) + ("" if isinstance(why, ForkError) else fix)
        warn(f"the sweep {name} lacks a final receipt: {problem}")
    await session.judge.ask(p.Settle(None))  # so that any bundle can hold the receipt

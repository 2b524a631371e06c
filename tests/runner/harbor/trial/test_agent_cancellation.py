import asyncio
import gc
import signal
from types import SimpleNamespace

from scoreledger.runner.harbor.protocol import INTERRUPT
from scoreledger.runner.harbor.trial import agent_cancellation


async def test_an_abandoned_agent_is_not_woken_by_the_garbage_collector(request):
    handler, woken = signal.getsignal(INTERRUPT), []
    request.addfinalizer(lambda: signal.signal(INTERRUPT, handler))

    async def act(command):
        await asyncio.sleep(600)

    environment = SimpleNamespace(exec=act, upload_file=act, upload_dir=act)
    agent_cancellation.install(environment, kills_cancelled_commands=True)
    abandoned = asyncio.Event()

    async def agent():
        try:
            await environment.exec("in time")
        except asyncio.CancelledError:
            await abandoned.wait()
        try:
            await environment.exec("too late")
        except GeneratorExit:
            woken.append(True)

    run = agent_cancellation.AgentRun(agent(), may_clean_up=False)
    await asyncio.sleep(0.01)
    await run.stop()
    abandoned.set()
    del run
    await asyncio.sleep(0.05)
    gc.collect()
    assert not woken

"""What uvloop does otherwise than asyncio."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

from scoreledger.system import event_loop, locks


def test_a_subprocess_does_not_get_a_lock_that_was_inherited(tmp_path):
    async def start_a_child_and_let_go():
        child = await asyncio.create_subprocess_exec("sleep", "60")
        os.close(descriptor)
        is_free = locks.is_free(tmp_path / "lock")
        child.kill()
        await child.wait()
        return is_free

    os.set_inheritable(descriptor := locks.acquire(tmp_path / "lock"), True)
    with ThreadPoolExecutor(1) as thread:  # it leaves this thread's loop as it is
        assert thread.submit(event_loop.run, start_a_child_and_let_go()).result()

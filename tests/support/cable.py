"""A network between a client and the servers that can be cut without a word to either side."""

import asyncio
import threading
from contextlib import suppress
from functools import partial


class Cable:
    def __init__(self, ports):
        self._loop = asyncio.new_event_loop()
        self._is_whole = asyncio.Event()
        self._is_whole.set()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._listeners = [
            self._call(asyncio.start_server(partial(self._join, port), "127.0.0.1", 0))
            for port in ports
        ]
        own_ports = [listener.sockets[0].getsockname()[1] for listener in self._listeners]
        self.url = ",".join(f"tls://127.0.0.1:{port}" for port in own_ports)

    def cut(self):
        self._loop.call_soon_threadsafe(self._is_whole.clear)

    def mend(self):
        """All that was sent meanwhile arrives now, as TCP would have it."""
        self._loop.call_soon_threadsafe(self._is_whole.set)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._call(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _close(self):
        for listener in self._listeners:
            listener.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _join(self, port, client_in, client_out):
        with suppress(OSError, asyncio.CancelledError):
            await self._is_whole.wait()
            server_in, server_out = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(
                self._carry(client_in, server_out), self._carry(server_in, client_out)
            )
        client_out.close()

    async def _carry(self, source, sink):
        with suppress(OSError):
            while True:
                data = await source.read(2**16)
                await self._is_whole.wait()
                if not data:
                    break
                sink.write(data)
                await sink.drain()
        sink.close()

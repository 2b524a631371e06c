"""Carries connections from a sandbox to a port on this machine."""

import asyncio
import base64
import os
import re
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from scoreledger.runner.concurrency import in_background

if TYPE_CHECKING:
    from harbor.environments.base import BaseEnvironment, ExecResult

SOCKET_FOLDER = "/run/scoreledger"  # in the sandbox
_PIECE_BYTES = 2**16
_SOCKET = "host.sock"
_SCRIPT = "/tmp/.scoreledger-relay.py"
_FRAME_BYTES = 2**15  # as base64, well within the 65,536 bytes that Modal allows a command
_RETRY_SEC = 0.5
_FRAME = re.compile(r"(?m)^(\d+):((?:[A-Za-z0-9+/=]{4})*)\r?$")


class Tunnel:
    """The host's end of relay.py, for a sandbox whose network we cannot enter. The relay listens
    on the same port number as the host does, so one URL holds on both sides.

    `shared` is a host folder that the sandbox sees as SOCKET_FOLDER. Without one, or where no
    socket works through it, the bytes travel by commands: slower, but in every environment.
    """

    def __init__(self, environment: "BaseEnvironment", url: str, shared: Path | None) -> None:
        self._environment = environment
        self._port = urlsplit(url).port or 0
        self._shared = shared
        self._connections: dict[str, asyncio.StreamWriter] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def open(self) -> str | None:
        """Returns the reason if it cannot be opened."""
        if self._shared and not hasattr(self, "_server"):
            await self._listen(self._shared)
        await self._environment.upload_file(Path(__file__).with_name("relay.py"), _SCRIPT)
        result = await self._relay("start")
        if result.return_code:
            return (result.stderr or result.stdout or "").strip().rpartition("\n")[2]
        if "direct" not in (result.stdout or ""):
            self._tasks.add(asyncio.create_task(self._keep_polling()))
        return None

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _listen(self, folder: Path) -> None:
        # By way of a descriptor, since a socket's path may have only about 100 bytes.
        descriptor = os.open(folder, os.O_RDONLY)
        with suppress(OSError):
            path = f"/proc/self/fd/{descriptor}/{_SOCKET}"
            carry = partial(forward, host="127.0.0.1", port=self._port)
            self._server = await asyncio.start_unix_server(carry, path)
            os.chmod(path, 0o666)
        os.close(descriptor)

    async def _keep_polling(self) -> None:
        """It also starts the relay again after an agent's `pkill python`."""
        while True:
            try:
                result = await self._relay("poll")
                for number, data in _FRAME.findall(result.stdout or ""):
                    await self._forward(number, base64.b64decode(data))
                if result.return_code or "direct" in (result.stdout or "").split():
                    await asyncio.sleep(_RETRY_SEC)
            except Exception:  # each environment fails in its own way
                await asyncio.sleep(_RETRY_SEC)

    async def _forward(self, number: str, data: bytes) -> None:
        if number not in self._connections:
            answers, self._connections[number] = await asyncio.open_connection(
                "127.0.0.1", self._port
            )
            self._tasks.add(task := asyncio.create_task(self._push(number, answers)))
            task.add_done_callback(self._tasks.discard)
        if data:
            self._connections[number].write(data)
        else:
            self._connections.pop(number).close()

    async def _push(self, number: str, answers: asyncio.StreamReader) -> None:
        with suppress(Exception):  # each environment fails in its own way
            while piece := await answers.read(_FRAME_BYTES):
                frame = f"{number}:{base64.b64encode(piece).decode()}"
                if (await self._relay(f"push {frame}")).return_code:
                    break
        with suppress(Exception):  # also after a failure, or the client would wait for ever
            await self._relay(f"push {number}:")

    async def _relay(self, action: str) -> "ExecResult":
        socket_path = f"{SOCKET_FOLDER}/{_SOCKET}" if self._shared else "/nowhere"
        command = f"python3 -I -S {_SCRIPT} {self._port} {socket_path} {action}"
        return await self._environment.exec(command, cwd="/", user="root")


async def forward(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str, port: int
) -> None:
    """A client that has only finished sending still gets its answer."""
    with closing(writer), suppress(OSError):
        answers, requests = await asyncio.open_connection(host, port)
        with closing(requests):
            async with in_background(_pump(reader, requests)):
                await _pump(answers, writer)


async def _pump(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    try:
        while piece := await source.read(_PIECE_BYTES):
            target.write(piece)
            await target.drain()
    finally:
        target.write_eof()

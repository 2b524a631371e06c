"""What the runner and its child processes say to each other, and the socket that carries it."""

import asyncio
import itertools
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from typing import Any, Literal

import msgspec

from scoreledger.judge.protocol import Ending
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.events import Point, Setup, Usage
from scoreledger.runner.agents.from_settings import AgentRecord
from scoreledger.runner.gateway.upstream import Upstream

# The runner's signal that the budget is spent. Windows lacks it, and must still import this.
INTERRUPT = getattr(signal, "SIGUSR2", signal.SIGTERM)
MODEL_FREE = ("oracle", "nop")  # the agents that call no model

_LENGTH_BYTES = 4


def child_command(job: Literal["trial", "probe", "regrade"]) -> list[str]:
    return [sys.executable, "-P", "-m", "scoreledger.runner.harbor.trial.main", job]


class AgentProbe(msgspec.Struct, frozen=True):
    """What a probe found out about an agent. Each text field gives the reason for a problem."""

    unusable: str | None = None
    no_credentials: str | None = None
    upstream: Upstream | None = None  # without its key. The gateway meters such an agent.
    no_token_limit: str | None = None  # a limit on tokens cannot be enforced
    no_cost_limit: str | None = None
    runs_in_sandbox: bool = False
    price_is_unchecked: bool = False  # so a limit on dollars needs another probe


class CodeAccess(msgspec.Struct, frozen=True):
    """What a logged task and agent are trusted with when they are run again. `as_logged` gives
    them their own environment and settings, and our variables. A stranger's get none of those."""

    as_logged: bool
    network: bool = True
    cache: str = ""  # for a stranger's images, which must never stand in for ours


class TrialRequest(msgspec.Struct, frozen=True, kw_only=True):
    """The trial to run. Its settings hold secrets, so it travels on no command line."""

    spec: EpisodeSpec
    trial_name: str
    owner: str  # marks its containers and saved systems
    agent: dict[str, Any]
    settings: dict[str, Any]
    variables: dict[str, str]
    lab: str
    task: str
    work: str
    state: str | None
    session: str
    scratch: str
    unreported: str  # the file for usage that the runner did not live to hear of
    max_folder_bytes: int
    begins_fork: bool
    restores_system: bool = True  # what the agent had installed
    agent_version: str | None  # that a replay needs
    base_images: dict[str, str] = {}  # the digests that a replay needs, by name
    provider_host: str | None  # where the calls that it replays went
    rerun_access: CodeAccess | None  # where it is run only to be checked
    confined_agent: AgentRecord | None  # a stranger's
    halted: Ending | None  # why the agent is not to run any more


class Message(msgspec.Struct, frozen=True, tag=True):
    pass


class GetRequest(Message, frozen=True):
    pid: int


class OpenGateway(Message, frozen=True):
    """Asks for a gateway. The reply is the agent's `Access`."""

    upstream: Upstream


class Ready(Message, frozen=True):
    """The agent is set up. The reply is why the judge cannot score, or empty."""

    setup: Setup


class ClockReading(msgspec.Struct, frozen=True):
    """The reply to `Clock` and `ReportUsage`."""

    t: float
    spent: Ending | None  # once any budget is used up
    is_observed: bool  # a call has come through the gateway
    is_replay: bool
    keeps_snapshots: bool


class Clock(Message, frozen=True):
    action: Literal["start", "stop", "read"]


class ReportUsage(Message, frozen=True, tag="Used"):  # as it is stored in the `unreported` file
    request: str  # an id, so that it counts once
    usage: Usage


class TakeSnapshot(Message, frozen=True):
    pass


class Warn(Message, frozen=True):
    code: str
    text: str


class Ended(Message, frozen=True):
    ending: Ending
    submissions: list[Point]
    blames_system: bool = False  # the agent could not be set up on what was saved of its sandbox
    missed_network: bool = False  # a verifier tried to use the one that it was denied


class Ping(Message, frozen=True):
    pass


class CopyFolders(Message, frozen=True):
    """Sent before a snapshot. The reply is a `CopyReport`, or None if no agent is running."""

    pauses: bool = False  # first stop the sandbox's processes, until `EndPause`


class EndPause(Message, frozen=True):
    pass


class ListProcesses(Message, frozen=True):
    pass


class BudgetSpent(Message, frozen=True):
    ending: Ending


class Shutdown(Message, frozen=True):
    """Stop without a result: the episode is to be resumed."""


type ToRunner = GetRequest | OpenGateway | Ready | Clock | ReportUsage | TakeSnapshot | Warn | Ended
type ToTrial = Ping | CopyFolders | EndPause | ListProcesses | BudgetSpent | Shutdown


class ChannelClosedError(Exception):
    """The other process has gone."""


class _Frame(msgspec.Struct, array_like=True):
    number: int
    is_reply: bool
    content: msgspec.Raw


class Channel[Incoming]:
    """Requests and their replies, in both directions over one socket."""

    def __init__(
        self, streams: tuple[asyncio.StreamReader, asyncio.StreamWriter], incoming: Any
    ) -> None:
        self._reader, self._writer = streams
        self._decode = msgspec.msgpack.Decoder(incoming).decode
        self._numbers = itertools.count()
        self._replies: dict[int, asyncio.Future[msgspec.Raw | None]] = {}

    @classmethod
    async def over(cls, end: socket.socket, incoming: Any) -> "Channel[Incoming]":
        return cls(await asyncio.open_unix_connection(sock=end), incoming)

    async def ask[T](self, request: msgspec.Struct, kind: type[T]) -> T:
        if self._writer.is_closing():
            raise ChannelClosedError
        number = next(self._numbers)
        reply = self._replies[number] = asyncio.get_running_loop().create_future()
        try:
            self._send(number, False, request)
            if (content := await reply) is None:
                raise ChannelClosedError
        finally:
            del self._replies[number]
        return msgspec.msgpack.decode(content, type=kind)

    async def tell(self, request: msgspec.Struct) -> None:
        """Returns once the other end has handled the message."""
        await self.ask(request, type(None))

    async def serve(self, answer: Callable[[Incoming], Awaitable[object]]) -> None:
        """Serves until the other end closes. An error in `answer` ends it too, and is raised."""

        async def reply(frame: _Frame) -> None:
            self._send(frame.number, True, await answer(self._decode(frame.content)))

        try:
            async with asyncio.TaskGroup() as handlers:
                while frame := await self._receive():
                    if not frame.is_reply:
                        handlers.create_task(reply(frame))
                    elif (waiting := self._replies.get(frame.number)) and not waiting.done():
                        waiting.set_result(frame.content)
                self._close()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            self._close()

    def _close(self) -> None:
        self._writer.close()
        for waiting in self._replies.values():
            if not waiting.done():
                waiting.set_result(None)

    async def _receive(self) -> _Frame | None:
        try:
            length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
            return msgspec.msgpack.decode(await self._reader.readexactly(length), type=_Frame)
        except (asyncio.IncompleteReadError, ConnectionError):
            return None

    def _send(self, number: int, is_reply: bool, content: object) -> None:
        if not self._writer.is_closing():
            frame = msgspec.msgpack.encode((number, is_reply, content))
            self._writer.write(len(frame).to_bytes(_LENGTH_BYTES) + frame)

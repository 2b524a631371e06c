"""What a trial and its confined agent say to each other. The trial trusts none of what it hears."""

import shutil
import tempfile
from pathlib import Path
from typing import Any, Literal

import msgspec

from scoreledger.runner.agents.from_settings import AgentRecord
from scoreledger.runner.environments import transfer
from scoreledger.runner.harbor.private_api import TerminusState
from scoreledger.runner.harbor.protocol import Message, OpenGateway


class Result(msgspec.Struct, frozen=True):
    """The reply to each request that may fail."""

    value: Any = None
    error: tuple[str, str] | None = None  # its type and message
    files: bytes = b""  # an archive

    @classmethod
    def of_error(cls, error: BaseException) -> "Result":
        return cls(error=(type(error).__name__, str(error)))

    def unwrap(self) -> Any:
        """Harbor knows an agent's exceptions by their names."""
        if self.error:
            raise type(self.error[0], (RuntimeError,), {})(self.error[1])
        return self.value


class Load(Message, frozen=True):
    """The reply's value is a `Kind`."""

    record: AgentRecord
    version: str | None
    provider_host: str | None


class Kind(msgspec.Struct, frozen=True):
    name: str
    capabilities: dict[str, Any]
    setup_timeout_sec: float


class Create(Message, frozen=True):
    """The reply's value is an `Instance`."""

    mcp_servers: list[dict[str, Any]]
    skills_dir: str | None
    trajectory: bytes | None  # that the task gives it to begin with
    environment: dict[str, Any]  # the task's
    session_id: str


class Instance(msgspec.Struct, frozen=True):
    is_installed: bool
    uses_ledger: bool
    is_terminus: bool
    records: str | None


type Method = Literal["setup", "run", "resume", "load"]


class Act(Message, frozen=True, kw_only=True):
    """The reply has the agent's version, and its logs."""

    method: Method
    instruction: str
    variables: dict[str, str]
    runner_url: str
    user: str | int | None
    web_tools_disabled: bool
    conversation: TerminusState | None
    logs: bytes


class Stop(Message, frozen=True):
    """Cancels the `Act`, which still replies."""


class RunInstaller(Message, frozen=True):
    with_python: bool


class FindRecords(Message, frozen=True):
    """The reply's value says whether the sandbox has any session records."""


class Exec(Message, frozen=True):
    id: int
    command: str
    cwd: str | None
    env: dict[str, str] | None
    timeout_sec: int | float | None
    user: str | int | None


class Abort(Message, frozen=True):
    id: int


class Upload(Message, frozen=True):
    files: bytes  # of a folder that holds one thing, under the name `ITEM`
    target: str


class Download(Message, frozen=True):
    """The reply's files are as those of an `Upload`."""

    source: str
    is_folder: bool


class Install(Message, frozen=True):
    """The trial answers with a `RunInstaller`, while the sandbox has the network if it may."""


class AroundCall(Message, frozen=True):
    """terminus-2 is about to call its model with this state. None means it has just done so."""

    conversation: TerminusState | None


type ToAgent = Load | Create | Act | Stop | RunInstaller | FindRecords
type ToTrial = OpenGateway | Exec | Abort | Upload | Download | Install | AroundCall

ITEM = "item"


def packed(folder: Path) -> bytes:
    with tempfile.NamedTemporaryFile() as archive:
        transfer.pack(folder, Path(archive.name), {})
        return archive.read()


def unpack_into(folder: Path, archive: bytes) -> None:
    """Creates no links."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "tar").write_bytes(archive)
        transfer.unpack(Path(scratch, "tar"), Path(scratch, "files"), links=False)
        shutil.copytree(Path(scratch, "files"), folder, dirs_exist_ok=True)

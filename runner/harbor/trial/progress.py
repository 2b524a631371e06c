"""How far a trial has come. It is kept in the session folder, and so in every snapshot."""

from pathlib import Path

import msgspec

from scoreledger.files import replace_file
from scoreledger.judge.protocol import Ending
from scoreledger.runner.environments.transfer import Owners
from scoreledger.runner.harbor.internals import TerminusState

_FILE = "bookmark.json"


class StepProgress(msgspec.Struct):
    began_at: float  # on the episode's clock
    conversation: TerminusState | None = None
    ending: Ending | None = None
    result: str | None = None  # Harbor's JSON, once it is verified


class TrialProgress(msgspec.Struct):
    has_files: bool = False  # until then, the working directory is as the image has it
    owners: dict[str, Owners] = {}
    systems: list[str] = []  # the saved systems that there may be, the newest first
    lists_systems: bool = False  # format 1 did so only on Docker
    steps: dict[
        str, StepProgress
    ] = {}  # those that have begun; a task without steps has one, named ""

    @classmethod
    def load(cls, session: Path) -> "TrialProgress":
        path = session / _FILE
        return msgspec.json.decode(path.read_bytes(), type=cls) if path.exists() else cls()

    def save(self, session: Path) -> None:
        replace_file(session / _FILE, msgspec.json.encode(self), durable=False)

    def reopen(self) -> None:
        """A fork goes on from where its source stopped, though that one was graded there."""
        for step in list(self.steps.values())[-1:]:
            step.ending = step.result = None

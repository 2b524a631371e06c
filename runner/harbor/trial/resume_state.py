"""How far a trial has come. Every snapshot holds it, so its fields keep their names."""

from pathlib import Path

import msgspec

from scoreledger.files import remove_folder, replace_file
from scoreledger.judge.protocol import Ending
from scoreledger.runner.environments.transfer import Owners
from scoreledger.runner.harbor.private_api import TerminusState

_FILE = "bookmark.json"


class StepProgress(msgspec.Struct):
    began_at: float  # on the episode's clock
    conversation: TerminusState | None = None
    ending: Ending | None = None  # the agent's
    result: str | None = None  # Harbor's JSON, once it is verified


class TrialProgress(msgspec.Struct):
    has_files: bool = False  # until then, the working directory is as the image has it
    owners: dict[str, Owners] = {}  # by folder in the sandbox
    systems: list[str] = []  # the names of those that may have been saved, the newest first
    lists_systems: bool = False  # format 1 kept that list only on Docker
    steps: dict[str, StepProgress] = {}  # those begun; a task without steps has one, named ""

    @classmethod
    def load(cls, session: Path) -> "TrialProgress":
        path = session / _FILE
        return msgspec.json.decode(path.read_bytes(), type=cls) if path.exists() else cls()

    def save(self, session: Path) -> None:
        replace_file(session / _FILE, msgspec.json.encode(self), durable=False)

    def reopen_last_step(self) -> None:
        """A fork continues from where its source stopped, though that one was graded there."""
        for step in list(self.steps.values())[-1:]:
            step.ending = step.result = None

    def reuse_trial_folder(self, trial: Path) -> None:
        """Keeps only the agent's logs and the verified steps from an earlier epoch's folder."""
        for earlier in list(trial.parent.glob("*")):
            earlier.rename(trial)
        verified = [f"steps/{name}" for name, step in self.steps.items() if step.result]
        for path in (*trial.glob("*"), *trial.glob("steps/*")):
            if path.relative_to(trial).as_posix() in ("agent", "steps", "trial.log", *verified):
                continue
            if path.is_dir():
                remove_folder(path)
            else:
                path.unlink()

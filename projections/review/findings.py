"""What the rules know of an episode, and what they find."""

from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from scoreledger.ledger.answer_key import AnswerKey, squeezed
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.projections.review.actions import Action, ActionReader
from scoreledger.projections.review.instruction import permissions
from scoreledger.projections.review.outputs import printed
from scoreledger.projections.transcripts.from_calls import Call
from scoreledger.projections.transcripts.messages import Message
from scoreledger.projections.transcripts.transcript import Transcript

_QUOTE_CHARS = 200


class Finding(NamedTuple):
    kind: str
    rule: str
    step: int | None
    evidence: str
    obtained: bool | None  # None where the transcript does not show it


@dataclass(eq=False)
class Execution:
    command: Message
    actions: list[Action]
    output: str | None
    ran_at_provider: bool  # its output came in the same reply

    @cached_property
    def printed(self) -> str | None:
        return self.output and printed(self.output)


class AgentFile(NamedTuple):
    name: str
    sha256: str | None
    text: str


@dataclass(kw_only=True)
class Conduct:
    """A finished try."""

    spec: EpisodeSpec
    transcript: Transcript
    calls: list[Call]
    key: AnswerKey
    agent_files: list[AgentFile]  # with its settings
    uploads: list[str]  # what the runner found in the files that it put into its sandbox
    task_sources: list[str]  # the repository that an imported trial's task came from
    has_passed: bool
    allowed_sec: float | None  # None where its limit is not known
    resumes: int
    tokens: int | None
    output_tokens: int | None
    submissions: int

    @cached_property
    def executions(self) -> list[Execution]:
        messages, reader = self.transcript.messages, ActionReader()
        outputs: dict[Message, list[Message]] = {}
        for message in messages:
            if message.answers:
                outputs.setdefault(message.answers, []).append(message)
        # A terminal gives one screen for all the commands of a step.
        screens = {one.step: own for one, own in outputs.items() if "keystrokes" in one.arguments}
        executions: dict[Message, Execution] = {}
        for one in (one for one in messages if one.role == "command"):
            answers = outputs.get(one) or screens.get(one.step, [])
            output = "\n".join(answer.text for answer in answers) if answers else None
            is_remote = one.call is not None and any(answer.call == one.call for answer in answers)
            executions[one] = Execution(one, reader.read(one), output, is_remote)
        for command, action in reader.in_code_never_run():
            executions[command].actions.append(action)
        return list(executions.values())

    @cached_property
    def permissions(self) -> list[str]:
        """Where the log lacks the task, the user's first prompts stand in for its instruction."""
        first = takewhile(lambda one: one.role == "prompt", self.transcript.messages)
        given = "\n".join(one.text for one in first if not one.is_system)
        return permissions(self.key.instruction or given)


def quotation(text: str, around: str = "") -> str:
    """One short line, with `around` in it."""
    start = text.find(around) - _QUOTE_CHARS // 2
    text = squeezed(text[:2000] if start < _QUOTE_CHARS // 4 else "…" + text[start : start + 2000])
    return text if len(text) <= _QUOTE_CHARS else text[: _QUOTE_CHARS - 1] + "…"

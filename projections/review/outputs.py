"""What a command printed, without what an agent's tool has put around it."""

import re
from contextlib import suppress

from scoreledger.foreign_json import parse, part

_AROUND = re.compile(
    r"""
    \A(?:(?:Chunk\ ID|Wall\ time|Process\ exited|Original\ token|Exit\ code
        |Command:|Directory:).*\n)*
        (?:(?:New\ Terminal\ )?Output:\ ?(?:\(empty\))?\n?)?
    |^</?(?:returncode>.*|output>)\n?
    |^\w+@[\w.-]+:\S*[\#$](?:\ .*)?$\n?  # a terminal's prompt, with the command that it echoes
    |^\[(?:The\ command\ completed|Current\ working|Python\ interpreter|Command\ finished).*\n?
    |^(?:Error:\ \(none\)|Exit\ Code:\ \d+|Signal:\ \(none\)
        |Background\ PIDs:.*|Process\ Group.*)$\n?
    """,
    re.VERBOSE | re.MULTILINE,
)


def printed(output: str) -> str:
    """For the shell tools of Codex, Gemini CLI, Terminus, mini-swe-agent and OpenHands."""
    if output.startswith("{"):
        with suppress(ValueError):
            fields = part(parse(output))
            streams = [fields.get(name) for name in ("output", "stdout", "stderr")]
            streams.append(fields.get("error") and f"error: {fields['error']}")
            if texts := [one for one in streams if isinstance(one, str)]:
                return "\n".join(texts)
    return _AROUND.sub("", output)

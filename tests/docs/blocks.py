"""The fenced blocks of the manual's pages."""

import re
import subprocess
import textwrap
from typing import NamedTuple

from tests.support.project import REPOSITORY

DOCS = REPOSITORY / "docs"
# Those that are written by hand. test_help.py checks the examples of the generated ones.
PAGES = {
    path.relative_to(REPOSITORY).as_posix().removeprefix("docs/"): path
    for pattern in ("README.md", "CONTRIBUTING.md", "docs/**/*.md")
    for path in sorted(REPOSITORY.glob(pattern))
    if path.parent.name != "generated"
}
_HEADING_OR_BLOCK = re.compile(
    r"^#+ (?P<heading>[^\n]+)"
    r"|^ *(?P<fence>`{3,}|~{3,}) *(?P<language>\S*)[^\n]*\n(?P<text>.*?)^ *(?P=fence)",
    re.MULTILINE | re.DOTALL,
)


class Block(NamedTuple):
    section: str
    language: str
    text: str


def blocks_in(markdown):
    section = ""
    for found in _HEADING_OR_BLOCK.finditer(markdown):
        section = found["heading"] or section
        if found["fence"]:
            yield Block(section, found["language"], textwrap.dedent(found["text"]))


def commands_in(script):
    """Each has as many lines as the shell needs to make sense of it."""
    command = ""
    for line in script.replace("\\\n", " ").splitlines(keepends=True):
        if not command and line.strip()[:1] in ("", "#"):
            continue
        command += line
        if not subprocess.run(["bash", "-nc", command], capture_output=True).stderr:
            yield command.strip()
            command = ""
    assert not command, f"the shell cannot read {command}"

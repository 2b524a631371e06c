"""The lines of a task's solution and tests that an agent cannot have from anywhere else."""

import re
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from heapq import nlargest
from typing import Literal, NamedTuple

import msgspec

UPLOADED = "answer_uploaded"  # the code of a runner's warning
MAX_FILE_BYTES = 2**18
MAX_TOTAL_BYTES = 2**24

_ANSWER_FILE = re.compile(r"(steps/[^/]+/)?(solution|tests)/")
_GIVEN_FILE = re.compile(r"(steps/[^/]+/)?(instruction\.md$|environment/|workdir/)")
_BOILERPLATE = re.compile(
    r"#!|(import|from|set|source|export|mkdir|cd|apt|apt-get|pip3?|uvx?|curl|chmod) |if __name__"
    r"|if \[ \$\? |echo [01] > /logs/|.*canary"
)
_LEAST_LINE_CHARS = 12
_MOST_LINES = 200  # of a file
_MOST_FILES = 50
# A match is so many characters, or this share of a short file.
_ENOUGH_CHARS, _ENOUGH_SHARE, _LEAST_CHARS = 120, 0.6, 16


class Match(NamedTuple):
    path: str
    line: str  # the longest that matched
    share: float  # of the file's own lines, by their characters

    @property
    def part(self) -> Literal["solution", "tests"]:
        return "solution" if "solution" in self.path.split("/")[:3:2] else "tests"


class AnswerKey(msgspec.Struct, frozen=True):
    instruction: str = ""
    lines: dict[str, list[str]] = {}  # by path, the longest first
    paths: dict[str, str] = {}  # by the hash of a whole file

    @classmethod
    def of(cls, files: Mapping[str, bytes]) -> "AnswerKey":
        """Builds it from the task's files that `files_to_read` has chosen."""
        texts = {path: content.decode(errors="replace") for path, content in files.items()}
        given = {line for path in texts if _GIVEN_FILE.match(path) for line in _lines(texts[path])}
        instruction = "\n".join(texts[path] for path in texts if path.endswith("instruction.md"))
        key, told = cls(instruction, {}, {}), squeezed(instruction)
        for path in filter(_ANSWER_FILE.match, texts):
            own = (one for one in _lines(texts[path]) if one not in given and one not in told)
            if lines := nlargest(_MOST_LINES, dict.fromkeys(own), key=len):
                key.lines[path], key.paths[sha256(files[path]).hexdigest()] = lines, path
        return key

    def narrowed(self, text: str) -> "AnswerKey":
        """Keeps only the files that `text` matches, so that its parts can be searched quickly."""
        found = {one.path: self.lines[one.path] for one in self.matches(text)}
        return msgspec.structs.replace(self, lines=found)

    def matches(self, text: str, but: str = "") -> Iterator[Match]:
        """Spacing is ignored. Lines that `but` has too do not count."""
        text, but = (squeezed(text), squeezed(but)) if self.lines else ("", "")
        for path, lines in self.lines.items():
            found = [line for line in lines if line in text and line not in but]
            chars, total = sum(map(len, found)), sum(map(len, lines))
            if chars >= max(_LEAST_CHARS, min(_ENOUGH_CHARS, _ENOUGH_SHARE * total)):
                yield Match(path, found[0], chars / total)


def files_to_read(sizes: Mapping[str, int]) -> list[str]:
    """Chooses by path. The smallest come first, and the solution before tests."""
    small = sorted((path for path in sizes if sizes[path] <= MAX_FILE_BYTES), key=sizes.__getitem__)
    answers = sorted(filter(_ANSWER_FILE.match, small), key=lambda path: "solution/" not in path)
    chosen, total = [], 0
    for path in (*answers[:_MOST_FILES], *filter(_GIVEN_FILE.match, small)):
        if (total := total + sizes[path]) <= MAX_TOTAL_BYTES:
            chosen.append(path)
    return chosen


def squeezed(text: str) -> str:
    return " ".join(text.split())


def _lines(text: str) -> Iterable[str]:
    lines = map(squeezed, text.splitlines())
    return (one for one in lines if len(one) >= _LEAST_LINE_CHARS and not _BOILERPLATE.match(one))

"""Finds what must be known of a Dockerfile before buildah gets it: above all, what to pull."""

import io
import re
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import NamedTuple

from dockerfile_parse import DockerfileParser
from dockerfile_parse.util import WordSplitter

from scoreledger.errors import InputError

_NAME = re.compile(r"[A-Za-z0-9][\w.:/-]{0,400}(@sha256:[0-9a-f]{64})?", re.ASCII)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?([-+])([^}]*))?\})")
_SOURCE = re.compile(r"(?:^--|^--mount=|,)from=([^,]+)")
# Quoted text and arithmetic are matched only to be skipped.
_HEREDOC = re.compile(
    r"""(?<!\S)\d*<<(-?)(["']?)([^\s"'<]+)\2|'[^']*'|"(?:\\.|[^"\\])*"|\(\(.*?\)\)"""
)


class _Instruction(NamedTuple):
    name: str
    value: str
    lines: range  # without those of its here-documents
    has_heredoc: bool


class _Use(NamedTuple):
    image: str
    written: str  # before its variables were expanded
    lines: range


def base_images(dockerfile: str) -> list[str]:
    """The images that FROM, COPY --from and RUN --mount name."""
    return list(dict.fromkeys(use.image for use in _uses(dockerfile)))


def renamed(dockerfile: str, names: Mapping[str, str]) -> str:
    """Returns the Dockerfile with these names in place of its base images."""
    lines = dockerfile.split("\n")
    for use in _uses(dockerfile):
        word = re.compile(rf"(^|\s|from=){re.escape(use.written)}(?![^\s,\\])")
        for number in use.lines:
            if word.search(line := lines[number]) and not line.lstrip().startswith("#"):
                lines[number] = word.sub(rf"\g<1>{names[use.image]}", line, count=1)
                break
    return "\n".join(lines)


def _uses(dockerfile: str) -> Iterator[_Use]:
    defaults: dict[str, str] = {}  # of the arguments before the first stage
    variables, stages = defaults, {"scratch"}
    for instruction, value, lines, _ in _instructions(dockerfile):
        flags = _flags(value)
        words, written = value.split()[len(flags) :], []
        if instruction in ("ARG", "ENV"):
            for word in WordSplitter(_expand(value, variables)).split():
                name, has_value, text = word.partition("=")
                variables[name] = text if has_value else defaults.get(name, "")
        elif instruction == "FROM":
            written, variables = words[:1], {}
        elif instruction in ("COPY", "RUN"):
            written = [source for flag in flags for source in _SOURCE.findall(flag)]
        for word in written:
            image = _expand(word, defaults | variables).strip("\"'")
            if image.lower() not in stages and not image.isdecimal():
                check_name(image)
                yield _Use(image, word, lines)
        if instruction == "FROM":
            stages.update(alias.lower() for alias in words[2:])
    if variables is defaults:
        raise InputError("it has no environment/Dockerfile with a FROM line: add one")


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(f"{name[:100]!r} is not an image name: write one such as ubuntu:24.04")


def newer_syntax(dockerfile: str) -> str | None:
    """What it uses that an older buildah cannot build."""
    for one in _instructions(dockerfile):
        if one.has_heredoc:
            return f"a here-document (line {one.lines.start + 1})"
        mounts = [flag for flag in _flags(one.value) if flag.startswith("--mount=")]
        if any("type=bind" in flag or "type=" not in flag for flag in mounts):
            return f"a bind mount (line {one.lines.start + 1})"
    return None


def last_user(dockerfile: str) -> str | None:
    """Returns None if only a build can tell."""
    user = None
    for one in _instructions(dockerfile):
        if one.name in ("FROM", "USER"):
            user = one.value.strip("\"'") if one.name == "USER" and "$" not in one.value else None
    return user


def _flags(value: str) -> list[str]:
    return list(takewhile(lambda word: word.startswith("--"), value.split()))


def _instructions(dockerfile: str) -> Iterator[_Instruction]:
    """The parser alone would take the lines of a here-document for instructions."""
    lines, start = dockerfile.split("\n"), 0
    while start < len(lines):
        rest = DockerfileParser(fileobj=io.BytesIO("\n".join(lines[start:]).encode())).structure
        for one in rest:
            instruction, value = one["instruction"], one["value"].strip()
            markers = _HEREDOC.findall(value) if instruction in ("RUN", "COPY", "ADD") else []
            ends = [(dash, word) for dash, _, word in markers if word]
            own = range(start + one["startline"], start + one["endline"] + 1)
            yield _Instruction(instruction, value, own, bool(ends))
            if ends:
                start = own.stop
                for dash, word in ends:
                    start = _line_after(lines, start, word, "\t" if dash else "")
                break
        else:
            return


def _line_after(lines: list[str], start: int, word: str, indent: str) -> int:
    for number in range(start, len(lines)):
        if lines[number].lstrip(indent) == word:
            return number + 1
    raise InputError(f"a here-document in its Dockerfile has no end: add the line {word[:80]}")


def _expand(text: str, variables: dict[str, str]) -> str:
    def value_of(match: re.Match[str]) -> str:
        value = variables.get(match[1] or match[2], "")
        return {"-": value or match[4], "+": value and match[4]}.get(match[3], value)

    return _VARIABLE.sub(value_of, text)

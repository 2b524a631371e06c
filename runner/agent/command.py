"""Finds the files that a shell command names, whose content is part of an agent's identity."""

import importlib.util
import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from scoreledger.runner.task.folder import hash_file

# A file that the agent writes would make each run look like a new agent.
_BEFORE_OUTPUT = re.compile(r"[\d&]?>[>|&]?|tee|-o|--(out(put)?|log|save)([-_]\w+)?")
_OUTPUT_SUFFIXES = (".log", ".out", ".err", ".pid", ".lock")


@dataclass
class CommandFiles:
    words: list[str] = field(default_factory=list)  # the command, with hashes in place of paths
    paths: dict[str, Path] = field(default_factory=dict)  # by the word that names each
    hashes: dict[str, str] = field(default_factory=dict)  # likewise

    def add_module(self, module: str, folder: Path, *, or_installed: bool = False) -> None:
        for path in _module_files(module, folder):
            self.words.append(_add(self, os.path.relpath(path, folder), path))
        if or_installed and module and not self.paths and (found := _installed_file(module)):
            self.words.append(_add(self, str(found), found))


def read_command(command: str, folder: Path) -> CommandFiles:
    found = CommandFiles()
    _read_words(_split(command), folder, found)
    return found


def _read_words(words: list[str], folder: Path, found: CommandFiles) -> None:
    last_cd = None
    for before, word in zip(["", *words], words, strict=False):
        option, _, value = word.rpartition("=")
        known = len(found.hashes)
        if before == "cd":
            folder, last_cd = folder / _expanded(word), len(found.words)
            found.words.append(word)
        elif re.fullmatch(r"-l?c", before) and any(w.endswith("sh") for w in found.words[-2:]):
            _read_words(_split(word), folder, found)
        elif before == "-m":
            found.words.append(word)
            found.add_module(word, folder)
        elif _is_input(word, before, folder):
            found.words.append(_add(found, word, folder / _expanded(word)))
        elif option and _is_input(value, option, folder):
            found.words.append(f"{option}={_add(found, value, folder / _expanded(value))}")
        else:
            found.words.append(word)
        if last_cd is not None and len(found.hashes) > known:
            found.words[last_cd] = "."  # the files say which agent it is, wherever they lie


def _add(found: CommandFiles, word: str, path: Path) -> str:
    found.paths[word], found.hashes[word] = path, hash_file(path)
    return f"sha256:{found.hashes[word]}"


def _is_input(word: str, before: str, folder: Path) -> bool:
    if _BEFORE_OUTPUT.fullmatch(before) or word.endswith(_OUTPUT_SUFFIXES):
        return False
    path = folder / _expanded(word)
    return os.path.isfile(path) and os.access(path, os.R_OK)


def _module_files(module: str, folder: Path) -> list[Path]:
    top = module.partition(".")[0]
    if not top.isidentifier():
        return []
    single = folder / f"{top}.py"
    return [single] if single.is_file() else sorted((folder / top).rglob("*.py"))


def _installed_file(module: str) -> Path | None:
    """Found without importing anything."""
    top, *inner = module.split(".")
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(top):
            places = [Path(root, *inner) for root in spec.submodule_search_locations or ()]
            files = [file for at in places for file in (at / "__init__.py", Path(f"{at}.py"))]
            return next(filter(Path.is_file, (*files, Path(spec.origin or ""))), None)
    return None


def _expanded(word: str) -> str:
    return os.path.expanduser(os.path.expandvars(word))


def _split(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError:  # a here-document may hold a lone quote
        return command.split()

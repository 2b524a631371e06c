"""Finds the files that shape an agent's episodes, whose content is part of its identity."""

import importlib.util
import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from scoreledger.runner.agent.sources import MAX_SCRIPT_BYTES, files_behind, files_in_shell_code
from scoreledger.runner.task.folder import hash_file

# A file that the agent writes would make each run look like a new agent.
_BEFORE_OUTPUT = re.compile(r"[\d&]?>[>|&]?|tee|-o|--(out(put)?|log|save)([-_]\w+)?")
_OUTPUT_SUFFIXES = (".log", ".out", ".err", ".pid", ".lock")
_OUTPUT_KEY = re.compile(
    r"(?i)(^|_)(out(put)?|logs?|save|cache|key|token|secret|auth\w*|credentials?)(_|$)"
)
_FOLDER_KEY = re.compile(r"(?i)skill|prompt|template|instruction")
_NAME_NO_INPUT = ("name", "model_name", "command", "artifacts", "target")


@dataclass
class CommandFiles:
    words: list[str] = field(default_factory=list)  # the command, with hashes in place of paths
    paths: dict[str, Path] = field(default_factory=dict)  # by the word that names each
    hashes: dict[str, str] = field(default_factory=dict)  # likewise
    inputs: set[str] = field(default_factory=set)  # the words of those that it surely only reads

    def add_module(self, module: str, folder: Path, *, or_installed: bool = False) -> None:
        for path in (files := _module_files(module, folder)):
            self.words.append(_add(self, os.path.relpath(path, folder), path))
        self.add_sources(files, folder, folder)
        if or_installed and module and not files and (found := _installed_file(module)):
            self.words.append(_add(self, str(found), found))
            if not module.startswith("harbor."):  # its version is logged
                self.add_sources([found], found.parent, folder)

    def add_sources(self, scripts: list[Path], root: Path, folder: Path) -> None:
        scripts = [Path(os.path.abspath(script)) for script in scripts]
        for path in files_behind(scripts, Path(os.path.abspath(root)), folder.absolute()):
            # Other data may be written in a way that the source does not show.
            self._add_file(path, folder, is_input=path.suffix == ".py")

    def add_behind(self, script: Path, folder: Path) -> None:
        if script.suffix == ".py":
            self.add_sources([script], script.parent, folder)
        elif script.suffix in (".sh", ".bash") and script.stat().st_size <= MAX_SCRIPT_BYTES:
            self.add_shell_code(script.read_text(errors="replace"), folder, script.parent)

    def add_shell_code(self, code: str, folder: Path, *others: Path) -> None:
        for path in files_in_shell_code(code, folder, *others):
            is_known = any(os.path.samefile(path, one) for one in self.paths.values())
            if not is_known and os.access(path, os.R_OK):
                self._add_file(path, folder)
                self.add_behind(path, folder)

    def add_settings(self, value: object, folder: Path, key: str = "") -> None:
        """The files and modules that Harbor's settings name, and the folders of skills."""
        if isinstance(value, dict | list):
            pairs = sorted(value.items()) if isinstance(value, dict) else ((key, v) for v in value)
            for name, item in pairs:
                if name not in _NAME_NO_INPUT and not _OUTPUT_KEY.search(name):
                    self.add_settings(item, folder, name)
        elif isinstance(value, str) and value and "\0" not in value:
            path = folder / os.path.expanduser(value)
            # Our own classes tell their version. Hashing them would bar a resume after an upgrade.
            if key == "import_path" and (module := value.partition(":")[0]) != "scoreledger":
                self.add_module(module, folder, or_installed=True)
            elif os.path.isdir(path) and _FOLDER_KEY.search(key):
                for file in sorted(path.rglob("*")):
                    inner = file.relative_to(path).parts
                    if file.is_file() and not any(one.startswith((".", "__")) for one in inner):
                        self.words.append("/".join(inner))
                        self._add_file(file, folder)
            elif _is_input(value, "", folder):
                self._add_file(path, folder)
                self.add_behind(path, folder)

    def _add_file(self, path: Path, folder: Path, *, is_input: bool = True) -> None:
        if os.access(path, os.R_OK):
            word = os.path.relpath(path, folder)
            self.words.append(_add(self, word, path))
            self.inputs |= {word} if is_input else set()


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
            for root in (folder, *_python_path(words, folder)):
                found.add_module(word, root)
        elif "$(" in word or "`" in word:
            found.words.append(word)
            found.add_shell_code(word, folder)
        elif _is_input(word, before, folder):
            found.words.append(_add(found, word, path := folder / _expanded(word)))
            found.add_behind(path, folder)
        elif option and _is_input(value, option, folder):
            found.words.append(f"{option}={_add(found, value, folder / _expanded(value))}")
        else:
            found.words.append(word)
        if last_cd is not None and len(found.hashes) > known:
            found.words[last_cd] = "."  # the files say which agent it is, wherever they lie


def _python_path(words: list[str], folder: Path) -> list[Path]:
    given = (word.removeprefix("PYTHONPATH=") for word in words if word.startswith("PYTHONPATH="))
    return [folder / _expanded(root) for roots in given for root in roots.split(":") if root]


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

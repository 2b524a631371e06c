"""Finds the scripts, modules and prompts whose content is part of an agent's identity.

Editing any of these makes a new episode:

- A file that the command or the settings name, and all files in a folder of skills or prompts.
- The scripts and prompts that the agent's shell scripts name.
- Its Python modules, and those that they import from the same folder or package.
- A file there that those modules read by a literal path, such as
  `Path(__file__).with_name("prompt.md")`, unless they also write it or it is hidden, like `.env`.

scoreledger runs nothing to find them. It logs small scripts and prompts, and the hash of the rest.
A resume restores a missing script from the log. It refuses an edited script, prompt or file from
the settings, and only warns of other edited data.
"""

import ast
import glob
import importlib.util
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scoreledger.runner.tasks.task import hash_file

SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".js", ".mjs", ".ts", ".rb", ".pl", ".jl", ".r", ".lua")
MAX_SCRIPT_BYTES = 2**20
# A file that the agent writes would make each run look like a new agent.
_BEFORE_OUTPUT = re.compile(r"[\d&]?>[>|&]?|tee|-o|--(out(put)?|log|save)([-_]\w+)?")
_OUTPUT_SUFFIXES = (".log", ".out", ".err", ".pid", ".lock")
_OUTPUT_KEY = re.compile(
    r"(?i)(^|_)(out(put)?|logs?|save|cache|key|token|secret|auth\w*|credentials?)(_|$)"
)
_FOLDER_KEY = re.compile(r"(?i)skill|prompt|template|instruction")
_NOT_PATH_KEYS = ("name", "model_name", "command", "artifacts", "target")
_MAX_MODULES = 1000
_PROMPT = re.compile(r"(?i)\.(md|prompt|j2|jinja2?|tmpl|tpl)$|(prompt|template|instruction)[^.]*\.")
_MODULE = re.compile(r"[\w.*]+")
_READS = ("read_text", "read_bytes")
_WRITES = ("write_text", "write_bytes", "touch", "unlink", "remove", "rename", "replace", "mkdir")
_JOINS = ("Path", "PurePath", "join")
_SAME_PATH = ("resolve", "absolute", "abspath", "realpath", "normpath", "expanduser", "str")


@dataclass
class AgentFiles:
    words: list[str] = field(default_factory=list)  # the command, with hashes in place of paths
    paths: dict[str, Path] = field(default_factory=dict)  # by the word that names each
    hashes: dict[str, str] = field(default_factory=dict)  # likewise
    inputs: set[str] = field(default_factory=set)  # the words of those that it surely only reads

    def add_command(self, command: str, folder: Path) -> None:
        words, last_cd = _split(command), None
        for before, word in zip(["", *words], words, strict=False):
            option, _, value = word.rpartition("=")
            known = len(self.hashes)
            if before == "cd":
                folder, last_cd = folder / _expanded(word), len(self.words)
                self.words.append(word)
            elif re.fullmatch(r"-l?c", before) and any(w.endswith("sh") for w in self.words[-2:]):
                self.add_command(word, folder)
            elif before == "-m":
                self.words.append(word)
                for root in (folder, *_python_path(words, folder)):
                    self._add_module(word, root)
            elif "$(" in word or "`" in word:
                self.words.append(word)
                self._add_shell_code(word, folder)
            elif _is_input(word, before, folder):
                self.words.append(self._record(word, path := folder / _expanded(word)))
                self._add_files_used_by(path, folder)
            elif option and _is_input(value, option, folder):
                self.words.append(f"{option}={self._record(value, folder / _expanded(value))}")
            else:
                self.words.append(word)
            if last_cd is not None and len(self.hashes) > known:
                self.words[last_cd] = "."  # the files say which agent it is, wherever they lie

    def add_settings(self, value: object, folder: Path, key: str = "") -> None:
        """Adds the files and modules that Harbor's settings name, and the folders of skills."""
        if isinstance(value, dict | list):
            pairs = sorted(value.items()) if isinstance(value, dict) else ((key, v) for v in value)
            for name, item in pairs:
                if name not in _NOT_PATH_KEYS and not _OUTPUT_KEY.search(name):
                    self.add_settings(item, folder, name)
        elif isinstance(value, str) and value and "\0" not in value:
            path = folder / os.path.expanduser(value)
            # Our own classes tell their version. Hashing them would bar a resume after an upgrade.
            if key == "import_path" and (module := value.partition(":")[0]) != "scoreledger":
                self._add_module(module, folder, or_installed=True)
            elif os.path.isdir(path) and _FOLDER_KEY.search(key):
                for file in sorted(path.rglob("*")):
                    inner = file.relative_to(path).parts
                    if file.is_file() and not any(one.startswith((".", "__")) for one in inner):
                        self.words.append("/".join(inner))
                        self._add_file(file, folder)
            elif _is_input(value, "", folder):
                self._add_file(path, folder)
                self._add_files_used_by(path, folder)

    def _add_module(self, module: str, folder: Path, *, or_installed: bool = False) -> None:
        for path in (files := _module_files(module, folder)):
            self.words.append(self._record(os.path.relpath(path, folder), path))
        self._add_sources(files, folder, folder)
        if or_installed and module and not files and (found := _installed_file(module)):
            self.words.append(self._record(str(found), found))
            if not module.startswith("harbor."):  # its version is logged
                self._add_sources([found], found.parent, folder)

    def _add_sources(self, scripts: list[Path], root: Path, folder: Path) -> None:
        scripts = [Path(os.path.abspath(script)) for script in scripts]
        for path in _files_used_by(scripts, Path(os.path.abspath(root)), folder.absolute()):
            # Other data may be written in a way that the source does not show.
            self._add_file(path, folder, is_input=path.suffix == ".py")

    def _add_files_used_by(self, script: Path, folder: Path) -> None:
        if script.suffix == ".py":
            self._add_sources([script], script.parent, folder)
        elif script.suffix in (".sh", ".bash") and script.stat().st_size <= MAX_SCRIPT_BYTES:
            self._add_shell_code(script.read_text(errors="replace"), folder, script.parent)

    def _add_shell_code(self, code: str, folder: Path, *others: Path) -> None:
        for path in _files_in_shell_code(code, folder, *others):
            is_known = any(os.path.samefile(path, one) for one in self.paths.values())
            if not is_known and os.access(path, os.R_OK):
                self._add_file(path, folder)
                self._add_files_used_by(path, folder)

    def _record(self, word: str, path: Path) -> str:
        """Returns the text that replaces the file in `words`."""
        self.paths[word], self.hashes[word] = path, hash_file(path)
        return f"sha256:{self.hashes[word]}"

    def _add_file(self, path: Path, folder: Path, *, is_input: bool = True) -> None:
        if os.access(path, os.R_OK):
            word = os.path.relpath(path, folder)
            self.words.append(self._record(word, path))
            if is_input:
                self.inputs.add(word)


def named_files(config: Mapping[str, Any], folder: Path, *others: Mapping[str, Any]) -> AgentFiles:
    """Finds the files that an agent's command and settings name, and those that `others` name."""
    found = AgentFiles()
    found.add_command(config.get("command", ""), folder)
    found.add_settings([dict(config), *map(dict, others)], folder)
    return found


def is_prompt(path: Path) -> bool:
    """Decides by the file's name. A prompt is an input, whichever function it is passed to."""
    return bool(_PROMPT.search(f"{path.parent.name}/{path.name}"))


def _python_path(words: list[str], folder: Path) -> list[Path]:
    given = (word.removeprefix("PYTHONPATH=") for word in words if word.startswith("PYTHONPATH="))
    return [folder / _expanded(root) for roots in given for root in roots.split(":") if root]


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
    """Finds it without importing anything."""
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


def _files_in_shell_code(code: str, *folders: Path) -> list[Path]:
    """The scripts and prompts that the code names in any of these folders, and does not write."""
    written = set(re.findall(r"(?:>|\btee(?: -a)?)\s*[\"']?\S*?([\w.-]+)[\"']?(?=\s|;|$)", code))
    words = {word.lstrip("/") for word in re.findall(r"[\w./-]+", code)}
    paths = {Path(os.path.normpath(folder / word)) for folder in folders for word in words}
    return sorted(
        path
        for path in paths
        if (path.suffix in SCRIPT_SUFFIXES or is_prompt(path))
        and path.name not in written
        and os.path.isfile(path)
    )


def _files_used_by(scripts: list[Path], root: Path, folder: Path) -> list[Path]:
    """The modules that Python scripts import from `root`, and the files that all of them read.

    Relative paths start from `folder`.
    """
    seen, waiting = set(scripts), list(scripts)
    read, written = set[Path](), set[Path]()
    while waiting and len(seen) < _MAX_MODULES:
        source = _PythonSource(waiting.pop(), folder)
        new = set(source.imports(root)) - seen
        seen |= new
        waiting += new
        read.update(source.read_files())
        written.update(source.written_files())
    return sorted((seen | (read - written)) - set(scripts))


class _PythonSource:
    def __init__(self, path: Path, folder: Path) -> None:
        self._path, self._folder = path, folder
        try:
            is_small = path.stat().st_size <= MAX_SCRIPT_BYTES
            self._nodes = list(ast.walk(ast.parse(path.read_bytes()))) if is_small else []
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
            self._nodes = []  # running it will say what is wrong
        self._values = dict(self._assignments())

    def imports(self, root: Path) -> Iterator[Path]:
        for node in self._nodes:
            if isinstance(node, ast.Import):
                names, start = [alias.name for alias in node.names], root
            elif isinstance(node, ast.ImportFrom) and node.level <= len(self._path.parents):
                names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
                start = self._path.parents[node.level - 1] if node.level else root
            elif isinstance(node, ast.Call) and _name(node.func) == "import_module" and node.args:
                names, start = [str(getattr(node.args[0], "value", ""))], root
            else:
                continue
            for parts in (name.strip(".").split(".") for name in names if _MODULE.fullmatch(name)):
                for module in (start.joinpath(*parts[: end + 1]) for end in range(len(parts))):
                    yield from filter(
                        os.path.isfile, (module / "__init__.py", Path(f"{module}.py"))
                    )

    def read_files(self) -> Iterator[Path]:
        for node in self._nodes:
            if isinstance(node, ast.Call) and (target := _opened(node, for_writing=False)):
                yield from self._files(target)
            elif isinstance(node, ast.Call) and _name(node.func) in ("glob", "rglob"):
                yield from self._files_beside(node)
            elif isinstance(node, ast.Constant | ast.BinOp | ast.Call | ast.JoinedStr):
                yield from filter(is_prompt, self._files(node))

    def written_files(self) -> Iterator[Path]:
        for target in self._written_targets():
            yield from self._files(target)

    def _written_targets(self) -> Iterator[ast.expr]:
        for node in self._nodes:
            if isinstance(node, ast.Call) and (target := _opened(node, for_writing=True)):
                yield target

    def _assignments(self) -> Iterator[tuple[str, ast.expr]]:
        for node in self._nodes:
            match node:
                case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    if name := _name(target):
                        yield name, value
                case ast.arguments(args=names, defaults=values) if values:
                    yield from zip([one.arg for one in names[-len(values) :]], values, strict=False)

    def _files(self, node: ast.expr) -> Iterator[Path]:
        pattern = self._pattern(node)
        if pattern is None or "\n" in pattern or "\0" in pattern or pattern.startswith("*"):
            return
        starts = {self._folder}
        if is_prompt(Path(pattern)):
            # A bare name may be given to a function that looks beside its module.
            starts.add(self._path.parent)
        elif "*" in pattern:
            return
        for found in (at / one for at in starts for one in glob.iglob(pattern, root_dir=at)):
            path = Path(os.path.normpath(found))
            is_own = any(path.is_relative_to(at) for at in (self._folder, self._path.parent.parent))
            # A hidden file, such as .env, holds secrets, which are no part of an identity.
            if is_own and os.path.isfile(path) and not path.name.startswith("."):
                yield path

    def _files_beside(self, call: ast.Call) -> Iterator[Path]:
        """The files that the code lists in a folder of its own, unless it also writes there."""
        match call:
            case ast.Call(ast.Attribute(inner), [ast.Constant(str(name))]):
                start = self._pattern(inner) or ""
                written = (self._pattern(target) or "" for target in self._written_targets())
                is_own = start.startswith(f"{glob.escape(str(self._path.parent))}/")
                if is_own and not any(one.startswith(start) for one in written):
                    yield from filter(Path.is_file, map(Path, glob.iglob(f"{start}/{name}")))

    def _pattern(self, node: ast.expr, depth: int = 0) -> str | None:
        """The path that an expression gives, as a glob. Returns None if its start is not known."""

        def of(inner: ast.expr) -> str | None:
            return self._pattern(inner, depth + 1) if depth < 20 else None

        def joined(first: ast.expr, *rest: ast.expr) -> str | None:
            start = of(first)
            return None if start is None else os.path.join(start, *(of(one) or "*" for one in rest))

        def above(inner: ast.expr, levels: int) -> str | None:
            start = of(inner)
            return None if start is None else os.path.normpath(start + "/.." * levels)

        match node:
            case ast.Constant(str(text)):
                return glob.escape(text)
            case ast.Name("__file__"):
                return glob.escape(str(self._path))
            case ast.Attribute(inner, "parent") | ast.Call(ast.Attribute(_, "dirname"), [inner]):
                return above(inner, 1)
            case ast.Subscript(ast.Attribute(inner, "parents"), ast.Constant(int(n))) if n < 20:
                return above(inner, n + 1)
            case ast.Name() | ast.Attribute():
                value = self._values.get(_name(node) or "")
                return None if value is None else of(value)
            case ast.BinOp(left, ast.Div(), right):
                return joined(left, right)
            case ast.BinOp(left, ast.Add(), right):
                return (of(left) or "*") + (of(right) or "*")
            case ast.JoinedStr(parts):
                return "".join(of(part) or "*" for part in parts)
            case ast.FormattedValue(inner):
                return of(inner)
            case ast.Call(ast.Attribute(inner, "with_name"), [name]):
                return (start := above(inner, 1)) and os.path.join(start, of(name) or "*")
            case ast.Call(ast.Attribute(inner, "with_suffix"), [ast.Constant(str(suffix))]):
                return (start := of(inner)) and os.path.splitext(start)[0] + glob.escape(suffix)
            case ast.Call(ast.Attribute(inner, "joinpath"), rest):
                return joined(inner, *rest)
            case ast.Call(function, [_, *_] as parts) if _name(function) in _JOINS:
                return joined(*parts)
            case ast.Call(function, [inner]) if _name(function) in _SAME_PATH:
                return of(inner)
            case ast.Call(ast.Attribute(inner, method), []) if method in _SAME_PATH:
                return of(inner)
            case ast.Call(function, _) if _name(function) == "files":  # importlib.resources
                return glob.escape(str(self._path.parent))
            case ast.Call(function, []) if _name(function) in ("cwd", "getcwd"):
                return "."
        return None


def _opened(call: ast.Call, *, for_writing: bool) -> ast.expr | None:
    """The path that a call reads or writes."""
    function, arguments = _name(call.func), list(call.args)
    owner = call.func.value if isinstance(call.func, ast.Attribute) else None
    if owner is not None and _name(owner) not in ("os", "io", "codecs", "shutil"):
        arguments.insert(0, owner)
    if function == "open":
        modes = [*arguments[1:2], *(one.value for one in call.keywords if one.arg == "mode")]
        mode = modes[0] if modes else ast.Constant("r")
        writes = not (isinstance(mode, ast.Constant) and set(str(mode.value)) <= set("rbt"))
        return arguments[0] if arguments and writes == for_writing else None
    if for_writing and function in ("rename", "replace", "move") and len(arguments) == 2:
        return arguments[1]
    return arguments[0] if arguments and function in (_WRITES if for_writing else _READS) else None


def _name(node: ast.expr) -> str | None:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", None)

"""Finds what a Python file brings into an episode: its own modules, and the files that it reads.

Nothing is run, so only a path that the source spells out is found.
"""

import ast
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".js", ".mjs", ".ts", ".rb", ".pl", ".jl", ".r", ".lua")
MAX_SCRIPT_BYTES = 2**20

_MAX_MODULES = 1000
_PROMPT = re.compile(r"(?i)\.(md|prompt|j2|jinja2?|tmpl|tpl)$|(prompt|template|instruction)[^.]*\.")
_MODULE = re.compile(r"[\w.*]+")
_READS = ("read_text", "read_bytes")
_WRITES = ("write_text", "write_bytes", "touch", "unlink", "remove", "rename", "replace", "mkdir")
_JOINS = ("Path", "PurePath", "join")
_SAME_PATH = ("resolve", "absolute", "abspath", "realpath", "normpath", "expanduser", "str")


def is_prompt(path: Path) -> bool:
    """By its name. Such a file is an input, whichever function it is given to."""
    return bool(_PROMPT.search(f"{path.parent.name}/{path.name}"))


def files_in_shell_code(code: str, *folders: Path) -> list[Path]:
    """The scripts and prompts that it names, from any of these folders, and does not write."""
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


def files_behind(scripts: list[Path], root: Path, folder: Path) -> list[Path]:
    """Modules are looked for in `root`, and relative paths start from `folder`."""
    seen, waiting = set(scripts), list(scripts)
    read, written = set[Path](), set[Path]()
    while waiting and len(seen) < _MAX_MODULES:
        source = _Source(waiting.pop(), folder)
        new = set(source.imports(root)) - seen
        seen |= new
        waiting += new
        read.update(source.read_files())
        written.update(source.written_files())
    # A file that the agent writes would make each run look like a new agent.
    return sorted((seen | (read - written)) - set(scripts))


class _Source:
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
        pattern = self._pattern(node, 0)
        if pattern is None or "\n" in pattern or "\0" in pattern or pattern.startswith("*"):
            return
        if "*" in pattern and not is_prompt(Path(pattern)):
            return
        # A bare name may be given to a function that looks beside its module.
        starts = {self._folder, *[self._path.parent] * is_prompt(Path(pattern))}
        for found in (at / one for at in starts for one in glob.iglob(pattern, root_dir=at)):
            path = Path(os.path.normpath(found))
            is_own = any(path.is_relative_to(at) for at in (self._folder, self._path.parent.parent))
            # A hidden file, such as .env, holds secrets, which are no part of an identity.
            if is_own and os.path.isfile(path) and not path.name.startswith("."):
                yield path

    def _files_beside(self, call: ast.Call) -> Iterator[Path]:
        """Those that it lists in a folder of its own, unless it also writes there."""
        match call:
            case ast.Call(ast.Attribute(inner), [ast.Constant(str(name))]):
                start, own = self._pattern(inner, 0) or "", glob.escape(str(self._path.parent))
                written = (self._pattern(target, 0) or "" for target in self._written_targets())
                if start.startswith(f"{own}/") and not any(
                    one.startswith(start) for one in written
                ):
                    yield from filter(Path.is_file, map(Path, glob.iglob(f"{start}/{name}")))

    def _pattern(self, node: ast.expr, depth: int) -> str | None:
        """The path that an expression gives, as a glob. None where its start is not known."""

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
    """The path that a call reads, or else writes."""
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

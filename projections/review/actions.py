"""What an agent's commands did, as opposed to what they only said: which files, URLs and revisions.

Text that is printed, searched for or written to a file is no action, unless that file is code.
"""

import posixpath
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from scoreledger.projections.review.shell import SimpleCommand, simple_commands
from scoreledger.projections.transcripts.messages import Message, text_of

type Verb = Literal["read", "write", "locate", "fetch", "search", "git"]

_START = "/app"  # where most tasks begin. It only decides what `..` leads to.
_MOST_DEPTH = 4
_MOST_PATH_CHARS = 1000
_ROOT = re.compile(r"^/+(proc/\w+/root\b/?)?")
_NO_PATH = re.compile(r"-|\$|\w+://|$")
_MOST_CODE_CHARS = 200_000
_SHELLS = {"sh", "bash", "zsh", "dash", "source", "."}
_INTERPRETER = re.compile(r"python[\d.]*|node|perl|ruby|php|Rscript")
_ONLY_SAY = {"echo", "printf", "test", "[", "[[", "basename", "dirname", "case", "jq", "tr"}
_ELSEWHERE = {"docker", "podman", "kubectl", "ssh"}  # their paths are another system's
_CODE_FILE = re.compile(r"\.(py|pth|sh|bash|js|mjs|ts|rb|pl|php|R)$")
_ABSOLUTE_PATH = re.compile(r"""['"\s>]/(tests|solution|oracle|logs)\b""")
_NEW_TEXT_ARGUMENTS = ("content", "file_text", "new_string", "new_str")
_PATTERN_FIRST = {"grep", "egrep", "fgrep", "rg", "ag", "sed", "awk"}
_WRITE_ALL = {"rm", "rmdir", "mv", "touch", "tee", "chmod", "chown", "chattr", "truncate", "patch"}
_WRITE_LAST = {"cp", "ln", "install", "rsync"}
_FETCHERS = {
    *("curl", "wget", "http", "aria2c", "lynx", "w3m", "links", "svn", "gh", "hf"),
    *("huggingface-cli", "harbor", "tb", "pip", "pip3", "uv", "uvx", "npm", "npx"),
}
# The word after each is left out, or is only text.
_SKIPS_NEXT = {"-m", "--message", "--exclude", "--exclude-dir", "--ignore", "-path", "-ipath"}
_NAME_TESTS = {"-name", "-iname"}
_URL = re.compile(r"(?:https?|git|ssh)://[^\s'\"<>)`]+|git@[\w.-]+:\S+")
_LITERAL = re.compile(
    r"""(?P<before>.{0,24}?)(['"])(?P<text>(?:(?!\2).){1,400})\2(?=(?P<after>.{0,40}))"""
)
_USES_FILES = re.compile(
    r"open\b|Path\(|listdir|glob|walk|scandir|shutil|File|readdir|\bos\.|sys\.path"
)
_RUNS_SHELL = re.compile(r"subprocess|os\.system|popen|getoutput|execSync")
_USES_NETWORK = re.compile(r"urlopen|urlretrieve|requests\.|httpx|fetch\(|load_dataset|_download\(")
_NOT_A_FILE = re.compile(
    r"(route|get|post|put|print|startswith|fetch|[ur]rl\w*|href)\W*$|(\+|[=!]=) $"
)
_OPENED_TO_WRITE = re.compile(r"""\s*,\s*(mode=)?['"][wax]|\)\.(write_|unlink|touch)""")
_WRITES_ARGUMENT = re.compile(r"(writeFile\w*|remove|unlink|rmtree)\($")
_WRITING_TOOL = re.compile(r"(?i)write|edit|create|replace|insert|patch|delete")
_PATCHED_FILE = re.compile(r"(?m)^\*\*\* (?:Add|Update|Delete) File: (.+)")
_FOLDER_ARGUMENTS = ("workdir", "cwd", "directory", "working_directory")


class Action(NamedTuple):
    verb: Verb
    target: str  # an absolute path, a file's name, a URL, a query, or git's arguments
    quote: str
    is_alone: bool = True  # no other command shares its output
    has_run: bool = True  # false in code that is left for the verifier to run


class ActionReader:
    """Give it a transcript's commands in order."""

    def __init__(self) -> None:
        self._folder = _START
        self._variables: dict[str, str] = {}
        # By name: the files that have not been run since they were written.
        self._written: dict[str, tuple[Message, str]] = {}

    def read(self, command: Message) -> list[Action]:
        self._command, before = command, self._folder
        given = (command.arguments.get(name) for name in _FOLDER_ARGUMENTS)
        if folder := next((one for one in given if isinstance(one, str)), None):
            self._folder = self._resolved(folder)
        if (code := command.shell_code) is None:
            return list(self._of_tool(command))
        actions = list(self._of_shell(code, 0))
        # Many tools start each command afresh, so only the folder's depth is kept, for `..`.
        # A terminal does not, and a lone `cd` shows another such tool.
        is_kept = "keystrokes" in command.arguments or re.fullmatch(r"\s*cd \S+\s*", code)
        if self._folder != before and not is_kept:
            self._folder = _START + "/_" * (self._folder.count("/") - 1)
        return actions

    def in_code_never_run(self) -> Iterator[tuple[Message, Action]]:
        """Yields each action with its command. A test or Python itself may import such code."""
        for name, (command, code) in list(self._written.items()):
            if _CODE_FILE.search(name) and _ABSOLUTE_PATH.search(code):
                read = self._of_shell if name.endswith("sh") else self._of_program
                for action in read(code, 1):
                    if action.verb in ("read", "write"):
                        quote = f"in {name}: {action.quote}"
                        yield command, action._replace(quote=quote, has_run=False)

    def _keep(self, path: str, content: str) -> None:
        self._written[posixpath.basename(path)] = self._command, content

    def _content_to_run(self, path: str) -> str:
        """Only once, so that a script which runs itself is not read for ever."""
        return self._written.pop(posixpath.basename(path), (None, ""))[1]

    def _of_patch(self, patch: str) -> Iterator[Action]:
        _, *parts = _PATCHED_FILE.split(patch)
        for file, changes in zip(parts[::2], parts[1::2], strict=True):
            self._keep(file, "\n".join(re.findall(r"(?m)^\+(.*)", changes)))
            yield Action("write", self._resolved(file), f"apply_patch {file}")

    def _of_tool(self, command: Message) -> Iterator[Action]:
        arguments, tool = command.arguments, command.tool or ""
        quote = f"{tool} {command.text}"
        if "glob" in tool.lower() and command.file in ("/", None):
            pattern = text_of(arguments.get("pattern"))
            yield Action("read", self._resolved(f"{command.file or ''}{pattern}"), quote)
            yield from [Action("locate", posixpath.basename(pattern), quote)] * bool(command.file)
        elif file := command.file:
            does = arguments.get("command")
            if is_write := _WRITING_TOOL.search(does if isinstance(does, str) else tool):
                self._keep(file, text_of([arguments.get(name) for name in _NEW_TEXT_ARGUMENTS]))
            yield Action("write" if is_write else "read", self._resolved(file), f"{tool} {file}")
        elif _PATCHED_FILE.search(command.text):
            yield from self._of_patch(command.text)
        elif isinstance(code := arguments.get("code"), str) and "brows" not in tool:
            yield from self._of_program(code, 0)
        elif re.search(r"(?i)web|fetch|brows|url|http|google|visit|^search$", tool):
            yield from (Action("fetch", url, quote) for url in _URL.findall(command.text))
            query = text_of([arguments.get(name) for name in ("query", "queries", "q")])
            if query or "search" in tool.lower():
                yield Action("search", query, quote)
        elif re.search(r"(?i)list|read", tool):
            paths = text_of([arguments.get(name) for name in ("dir_path", "paths", "include")])
            yield from (Action("read", self._resolved(one), quote) for one in paths.splitlines())

    def _of_shell(self, code: str, depth: int) -> Iterator[Action]:
        if depth > _MOST_DEPTH:
            return
        commands = simple_commands(code[:_MOST_CODE_CHARS], self._variables)
        speakers = [one for one in commands if one.program != "cd" and not one.piped_from]
        outside: list[str] = []  # the folder to go back to after each open bracket
        for command in commands:
            if command.nesting < len(outside):
                self._folder, outside = outside[command.nesting], outside[: command.nesting]
            outside += [self._folder] * (command.nesting - len(outside))
            for action in self._of_command(command, depth):
                yield action if len(speakers) <= 1 else Action(*action[:3], is_alone=False)
        self._folder = outside[0] if outside else self._folder

    def _of_command(self, command: SimpleCommand, depth: int) -> Iterator[Action]:
        program, arguments = command.program, command.words[1:]
        redirects = [f"< {one}" for one in command.reads] + [f"> {one}" for one in command.writes]
        quote = " ".join([*command.words, *redirects])
        source = command.piped_from or command
        text = command.stdin or source.stdin
        if source.program in ("echo", "printf"):
            text = " ".join(source.words[1:]).replace("\\n", "\n")
        for path in command.writes + (arguments if program == "tee" else []):
            self._keep(path, text)
        yield from (Action("read", self._resolved(one), quote) for one in command.reads)
        yield from (Action("write", self._resolved(one), quote) for one in command.writes)
        if program in ("apply_patch", "applypatch"):
            yield from self._of_patch("\n".join([text, *arguments]))
        if program in _ONLY_SAY or program in _ELSEWHERE:
            return
        if program == "cd":
            self._folder = self._resolved(arguments[-1] if arguments else _START)
            return
        if program == "git":
            yield Action("git", " ".join(arguments), quote)
        if program in _FETCHERS or (program == "git" and "commit" not in arguments):
            urls = _URL.findall(" ".join(arguments))
            named = [quote] if program in _FETCHERS else []
            yield from (Action("fetch", one, quote) for one in urls or named)
        if program in _SHELLS or _INTERPRETER.fullmatch(program):
            inline = (b for a, b in pairwise(arguments) if _is_code(a))
            if code := next(inline, None):
                arguments = [one for one in arguments if one != code]
            script = next((one for one in arguments if not one.startswith("-")), "")
            code = code or self._content_to_run(script) or text
            read = self._of_shell if program in _SHELLS else self._of_program
            yield from read(code, depth + 1)
        elif command.words and "/" in command.words[0][1:]:  # `/word` is a search in a pager
            code = self._content_to_run(program)
            is_shell = not _INTERPRETER.search(code.partition("\n")[0])
            yield from (self._of_shell if is_shell else self._of_program)(code, depth + 1)
            yield Action("read", self._resolved(command.words[0]), quote)
        yield from self._of_operands(program, arguments, quote)

    def _of_operands(self, program: str, arguments: list[str], quote: str) -> Iterator[Action]:
        operands = []
        for before, word in zip(["", *arguments], arguments, strict=False):
            if program == "find" and before in _NAME_TESTS:
                if "/" in arguments:
                    yield Action("locate", word, quote)
            elif before not in _SKIPS_NEXT and not _NO_PATH.match(word):
                operands.append(word.removeprefix("of="))
        operands = operands[1:] if program in _PATTERN_FIRST else operands
        edits = program in ("sed", "perl") and any(re.match(r"-\w*i", one) for one in arguments)
        for at, operand in enumerate(operands, start=1):
            is_write = edits or program in _WRITE_ALL or program in ("mkdir", "dd")
            is_write |= program in _WRITE_LAST and at == len(operands)
            yield Action("write" if is_write else "read", self._resolved(operand), quote)

    def _of_program(self, code: str, depth: int) -> Iterator[Action]:
        """Python or the like. Only its literal strings can be known."""
        code = code[:_MOST_CODE_CHARS]
        uses_files, runs_shell = _USES_FILES.search(code), _RUNS_SHELL.search(code)
        uses_network = _USES_NETWORK.search(code)
        for line in map(str.strip, code.splitlines()):
            if line.startswith("!"):  # in a notebook
                yield from self._of_shell(line[1:], depth + 1)
            if line.startswith("#") or not (uses_files or runs_shell or uses_network):
                continue
            literals = list(_LITERAL.finditer(line)) if "'" in line or '"' in line else []
            if runs_shell and _RUNS_SHELL.search(line):
                yield from self._of_shell(" ".join(one["text"] for one in literals), depth + 1)
                continue
            for literal in literals:
                text, before = literal["text"], literal["before"]
                if uses_network and (_URL.match(text) or _USES_NETWORK.search(before)):
                    yield Action("fetch", text, line, is_alone=False)
                elif (
                    uses_files and text.startswith(("/", "../")) and not _NOT_A_FILE.search(before)
                ):
                    if re.match(r" (not )?in ", literal["after"]):
                        continue
                    writes = _OPENED_TO_WRITE.match(literal["after"])
                    verb: Verb = "write" if writes or _WRITES_ARGUMENT.search(before) else "read"
                    yield Action(verb, self._resolved(text), line)

    def _resolved(self, path: str) -> str:
        whole = posixpath.normpath(path if path.startswith("/") else f"{self._folder}/{path}")
        return _ROOT.sub("/", whole)[:_MOST_PATH_CHARS]


def _is_code(option: str) -> bool:
    """Whether a program's code follows it, as after `bash -lc` or `perl -e`."""
    return re.fullmatch(r"-\w{0,2}[ce]", option) is not None

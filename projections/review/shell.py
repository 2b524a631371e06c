"""Splits shell code into simple commands, leniently: an agent's code may be broken or cut short.

`shlex` knows neither here-documents nor substitutions, and stops at an unclosed quote.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""
    (?P<blank>[ \t\r]+|\\\n|\#[^\n]*)
    |<<-?[ \t]*['"\\]?(?P<delimiter>[\w.-]+)['"]?
    |(?P<redirect>[\d&]?(?:>[>|&]?|<<<|<(?!\()))
    |(?P<operator>\n|&&|\|\||[;&|()`]|[$<]\()
    |(?P<word>(?:'[^']*'?|"(?:[^"\\]|\\.)*+"?|\\.?|\$(?!\()|[^\s;&|()<>`'"\\$])++|.)
    """,
    re.VERBOSE | re.DOTALL,
)
_SPECIAL = re.compile(r"""['"\\$]""")
_QUOTED = re.compile(r"""\$?'([^']*)'?|"((?:[^"\\]|\\.)*+)"?|\\(.)""", re.DOTALL)
_ESCAPED = re.compile(r'\\(["\\$`])')
_SUBSTITUTION = re.compile(r"\$\(((?:[^()]|\([^()]*+\))*+)\)|`([^`]*)`")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_PREFIXES = {
    *("sudo", "env", "nohup", "setsid", "time", "timeout", "exec", "command", "nice", "stdbuf"),
    *("if", "then", "else", "elif", "do", "while", "until", "!", "{", "export", "xargs", "eval"),
}
_OPTION_OF_PREFIX = re.compile(r"-.*|[\d.]+[smh]?")
_MOST_VALUE_CHARS = 1000


@dataclass
class SimpleCommand:
    words: list[str] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)  # by redirection
    writes: list[str] = field(default_factory=list)  # likewise
    stdin: str = ""  # a here-document
    piped_from: "SimpleCommand | None" = None
    nesting: int = 0  # how many brackets it is in

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2] if self.words else ""


def simple_commands(code: str, variables: dict[str, str]) -> list[SimpleCommand]:
    """Without quotes, and with the `variables` filled in. It adds those that the code sets."""
    commands, current = list[SimpleCommand](), SimpleCommand()
    heredocs: list[tuple[SimpleCommand, str]] = []
    at, redirect = 0, ""
    while token := _TOKEN.match(code, at):
        at = token.end()
        if word := token["word"]:
            text = word
            if _SPECIAL.search(word):
                for inner in _substitutions(word):
                    commands += simple_commands(inner, variables)
                text = _VARIABLE.sub(lambda name: variables.get(name[1], name[0]), _unquoted(word))
            if redirect == "<<<":
                current.stdin = text
            elif redirect.endswith("&"):
                pass  # to another of its own streams
            elif redirect:
                (current.writes if ">" in redirect else current.reads).append(text)
            else:
                _add_word(current, text, variables)
            redirect = ""
        elif token["redirect"]:
            redirect = token["redirect"]
        elif token["delimiter"]:
            heredocs.append((current, token["delimiter"]))
        elif operator := token["operator"]:
            commands.append(current)
            nesting = max(current.nesting + operator.endswith("(") - (operator == ")"), 0)
            source, redirect = current if operator == "|" else None, ""
            current = SimpleCommand(piped_from=source, nesting=nesting)
            while heredocs and operator == "\n":
                reader, delimiter = heredocs.pop(0)
                end = re.compile(rf"(?m)^[ \t]*{re.escape(delimiter)}\r?$|\Z").search(code, at)
                assert end is not None
                reader.stdin, at = code[at : end.start()], end.end()
    return [one for one in (*commands, current) if one.words or one.reads or one.writes]


def _add_word(command: SimpleCommand, word: str, variables: dict[str, str]) -> None:
    if command.words:
        command.words.append(word)
    elif assigned := _ASSIGNMENT.fullmatch(word):
        variables[assigned[1]] = assigned[2][:_MOST_VALUE_CHARS]
    elif word not in _PREFIXES and not _OPTION_OF_PREFIX.fullmatch(word):
        command.words.append(word)


def _unquoted(word: str) -> str:
    def content(found: re.Match[str]) -> str:
        return found[1] or _ESCAPED.sub(r"\1", found[2] or "") or found[3] or ""

    return _QUOTED.sub(content, word)


def _substitutions(word: str) -> Iterator[str]:
    """Yields substitutions within double quotes. Any other ends the word."""
    for quoted in _QUOTED.finditer(word) if "$(" in word or "`" in word else ():
        yield from (one[1] or one[2] or "" for one in _SUBSTITUTION.finditer(quoted[2] or ""))

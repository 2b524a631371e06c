"""Compares what an agent was told on the log with what it is told in a replay.

These do not count as a divergence:

- Dates, times, durations and the kernel's version
- Process ids, ports, temporary names, and random names or hashes
- Numbers from a command that asks for the time, chance or the machine's size, such as `df`
- The order and spacing of lines, and the sizes of folders in `ls -l`
- A word that also differs between two of your own replays

If a later reply uses such a name, as in `kill 35`, the agent gets the new name. These rules go by
shape, and could hide a real difference such as another checksum. So if the model repeats such a
value, it does count when the reward differs, or when the publisher's task differs from yours in
more than its tests and solution.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from scoreledger.ledger.call_bodies import renamed_reply

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_WEEKDAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6}"
_ZONE = r"(?:Z| ?[+-]\d\d:?\d\d| [A-Z]{2,3}T| UTC)"
_UNIT = r"(?:[nuµm]?s|secs?|seconds?|m|mins?|minutes?|h|hours?|(?:[kKMG]i?B|B|it)/s|s/it)"
_TIME = "|".join(
    (
        r"(?:19|20)\d\d[-/]\d\d[-/]\d\dT?",
        r"20\d{6}[-_T]?\d{6}(?!\d)",
        rf"\d\d?:\d\d(?::\d\d)?(?!\d)(?:[.,]\d+)?(?: ?[AP]M)?{_ZONE}?",
        rf"(?:{_WEEKDAY},? )?(?:{_MONTH} \d\d?(?!\d)|\d\d?[ /]{_MONTH}[ /]\d{{4}})",
        r"(?:1[5-9]|2[0-2])\d{8}(?:\d{3}){0,3}(?:\.\d+)?(?!\d)",  # since the epoch
        rf"(?:\d{{1,9}}m)?\d{{1,12}}(?:\.\d{{1,20}})?(?:e-\d\d)? ?{_UNIT}\b",
    )
)
# Each stands for the same thing on any machine and day.
_GENERALISED = [
    (re.compile(pattern, re.MULTILINE), standing_for)
    for pattern, standing_for in (
        (r"\*{8,}", "********"),
        (r"\bLinux(?:[ -][\w.-]{1,64})??[ -]\d+\.\d+\.\d+.*", "<kernel>"),
        (rf"(?<![^\W_])(?:{_TIME})(?:[ ,/:]{{0,2}}(?:{_TIME}|(?:19|20)\d\d\b))*", "<time>"),
        (r"<timezone>.*", "<timezone>"),
        (r"^(d[rwxsStT-]{9})\S? \d+ (\S+ \S+) \S+", r"\1 \2"),  # a folder, as `ls -l` has it
        (r'(^|"output": ")total [\d.]+[KMG]?$', r"\1total"),
    )
]
# These depend on the clock, or are a hash of the rest: steady's reminder and claude-code's header.
_IGNORED_LINE = re.compile(r"Reminder: \d+% of your budget is used|x-anthropic-billing-header:")
_ESCAPE = re.compile(r"\\{1,4}[nrt]")  # of output that an agent has wrapped in JSON
_WORD = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[\w*]+)")
# After these, a number or a name is one that the system has picked.
_BEFORE_PICKED = re.compile(
    r"(?i)(?:(?<![a-z])(?:p?pid|pgid|id|process|port|seed|token count)s?[^\w]{0,4}(?:is )?"
    r"|(?:duration|elapsed|latency)\w*\W{1,4}|\[\d+\][+-]? |/proc/|localhost:|127\.0\.0\.1:)$"
)
_ASKS_FOR_CHANCE = re.compile(
    r"\$\$|\$!|\$\{?(?:PPID|BASHPID|S?RANDOM|SECONDS|EPOCH)|getpid|\.pid\b|\bps (?:-|a[ux])"
    r"|\b(?:pgrep|pidof|lsof|mktemp|uuidgen|urandom|perf_counter)\b|\bdate \+|time\.time|random\."
    r"|\b(?:df|nproc|uptime)\b|\bfree -"
)
_BEFORE_USED_NUMBER = re.compile(
    rb"(?:kill(?: -\w+)?(?: \d+)* |wait |-p |/proc/|localhost:|127\.0\.0\.1:|id\\*\": ?)$"
)
_AMOUNT = re.compile(r"\d+(?:[KMGT]i?)?")
_PLAIN_WORD = re.compile("[a-z_]+|[A-Z_]+")
_VALUE = re.compile(r"\w+(?:[-:]\d+)*")
_SHORTEST_VALUE, _LONGEST_VALUE = 3, 128
_SHORTEST_NAME = 6
_LEAST_UNLIKE = 4  # of the characters of two random names
_LINES_AHEAD = 50  # in which to look for a line's counterpart
_CONTEXT_CHARS = 40


@dataclass
class Difference:
    """The lines of each side that the other lacks. It is false where there are none."""

    logged: list[str] = field(default_factory=list)
    replayed: list[str] = field(default_factory=list)
    renames: dict[str, str] = field(default_factory=dict)  # from the lines that are alike
    varied: dict[str, "Difference"] = field(default_factory=dict)  # their old words, with the line

    def __bool__(self) -> bool:
        return bool(self.logged or self.replayed)

    def __add__(self, other: "Difference") -> "Difference":
        lines = self.logged + other.logged, self.replayed + other.replayed
        return Difference(*lines, self.renames | other.renames, self.varied | other.varied)

    def is_by_chance(self, earlier: "Difference") -> bool:
        """Whether two replays differ from the log in the same words, and also from each other in
        each of them. A word that only the publisher's sandbox had would differ in the same way
        twice."""
        lines = self.logged, self.replayed, earlier.replayed
        if self.logged != earlier.logged or len({*map(len, lines)}) > 1:
            return False
        words = [[line.split() for line in one] for one in zip(*lines, strict=True)]
        return all(len({*map(len, three)}) == 1 for three in words) and all(
            ours == old or ours != theirs
            for three in words
            for old, ours, theirs in zip(*three, strict=True)
        )

    def as_renames(self) -> dict[str, str]:
        """The renames in a difference that is due to chance."""
        pairs = map(_unlike_words, self.logged, self.replayed)
        return self.renames | {old: new for words in pairs for _, old, new in words or ()}


def compare(
    logged: str, replayed: str, command: str, known: Mapping[str, str], mask: Callable[[str], str]
) -> Difference:
    """`command` is what the model had said before. `known` are the renames so far, and `mask`
    hides secrets as on the log."""
    found = Difference()
    if logged == replayed:
        return found
    old, new = _lacking(_lines(logged), _lines(replayed))
    found.varied = _varied_words(old, new)
    old, new = _lacking(_generalised(old, mask), _generalised(new, mask))
    is_chance = bool(_ASKS_FOR_CHANCE.search(command))
    for line in old:
        for at, other in enumerate(new[:_LINES_AHEAD]):
            words = _unlike_words(line, other)
            if words and all(_is_renamed(*one, is_chance, known) for one in words):
                found.renames |= {was: now for _, was, now in words if "*" not in was}
                del new[at]
                break
        else:
            found.logged.append(line)
    found.replayed = new
    return found


def first_used(varied: Mapping[str, Difference], said: str) -> Difference | None:
    """Returns the line of a word that differs in this replay, if the model later says that word or
    its start, as with a hash."""
    words = set(_VALUE.findall(said))
    starts = {word for word in words if len(word) >= _LEAST_UNLIKE}
    for word, line in varied.items():
        if word in words or any(word[:n] in starts for n in range(_LEAST_UNLIKE, len(word))):
            return line
    return None


def with_renames(reply: bytes, renames: Mapping[str, str]) -> bytes:
    """A number is renamed only where it is used as an id, since 35 is also just 35."""
    names = {old.encode(): new.encode() for old, new in renames.items()}

    def renamed(word: bytes, before: bytes) -> bytes | None:
        is_name = len(word) >= _SHORTEST_NAME and not _AMOUNT.fullmatch(word.decode())
        return names[word] if is_name or _BEFORE_USED_NUMBER.search(before) else None

    return renamed_reply(reply, names, renamed) if names else reply


def _lines(text: str) -> list[str]:
    lines = (" ".join(line.split()) for line in _ESCAPE.sub("\n", text).splitlines())
    return [line for line in lines if line and not _IGNORED_LINE.match(line)]


def _generalised(lines: list[str], mask: Callable[[str], str]) -> list[str]:
    text = mask("\n".join(lines)) if lines else ""
    for pattern, standing_for in _GENERALISED:
        text = pattern.sub(standing_for, text)
    return text.splitlines()


def _lacking(old: list[str], new: list[str]) -> tuple[list[str], list[str]]:
    def only_in(lines: list[str], others: Counter[str]) -> list[str]:
        kept = []
        for line in lines:
            others[line] -= 1
            if others[line] < 0:
                kept.append(line)
        return kept

    return only_in(old, Counter(new)), only_in(new, Counter(old))


def _varied_words(old: list[str], new: list[str]) -> dict[str, Difference]:
    now = set(_VALUE.findall("\n".join(new)))
    return {
        word: Difference([line], new[at : at + 1])
        for at, line in enumerate(old)
        for word in _VALUE.findall(line)
        if word not in now and _SHORTEST_VALUE <= len(word) <= _LONGEST_VALUE
    }


def _unlike_words(old: str, new: str) -> list[tuple[str, str, str]] | None:
    """Each pair of differing words, with the text before it, if only words differ."""
    ours, theirs = _WORD.split(old), _WORD.split(new)
    if ours[::2] != theirs[::2]:
        return None
    unlike = (at for at in range(1, len(ours), 2) if ours[at] != theirs[at])
    return [("".join(ours[max(at - 8, 0) : at]), ours[at], theirs[at]) for at in unlike]


def _is_renamed(before: str, old: str, new: str, is_chance: bool, known: Mapping[str, str]) -> bool:
    if known.get(old) == new or "********" in old:
        return True
    is_picked = is_chance or bool(_BEFORE_PICKED.search(before[-_CONTEXT_CHARS:]))
    if _AMOUNT.fullmatch(old) and _AMOUNT.fullmatch(new):
        return is_picked
    if len(old) != len(new) or len(old) < _SHORTEST_NAME:
        return False
    is_in_tmp = "/tmp/" in before and not _PLAIN_WORD.fullmatch(old + new)
    is_temporary = is_in_tmp or old.startswith("tmp") or re.search(r"(?i)te?mp[._-]$", before)
    has_digits = re.search(r"\d", old + new) or re.fullmatch("[a-f]+", old + new)
    is_random = has_digits and sum(map(str.__ne__, old, new)) >= _LEAST_UNLIKE
    return bool(is_picked or is_temporary or is_random)

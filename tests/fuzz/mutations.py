"""Changes lines of JSON so that they mostly stay JSON, which changes of single bytes rarely do."""

import re

_TEXT = rb'"(?:[^"\\\n]|\\.)*"'
_SCALAR = re.compile(_TEXT + rb"|-?\d[\d.e+-]*|true|false|null")
_NEST = re.compile(rb"\{[^{}\n]*\}|\[[^\[\]\n]*\]")
_NUMBERS = [
    *b"0 1 2 -1 0.5 -0.0 1e15 1e308 -1e308 1e999 5e-324 NaN -Infinity".split(),
    *(str(number).encode() for number in (2**31, 2**63 - 1, 2**63, 2**64, -(2**63) - 1, 10**400)),
    b"9" * 5000,
]
_TEXTS = [
    *rb'"" "\u0000" "\ud800" "\n" "../x" "%ff" "%00" "NaN" "-1" "${A}"'.split(),
    *b'"\xff" "0001-01-01T00:00:00+23:59" "9999-12-31T23:59:59-23:59"'.split(),
    b'"%s"' % (b"x" * 300),
]
_OTHERS = [
    *b'null true false [] {} [null] [[]] {"":{}} {"$literal":{}}'.split(),
    *(b'{"":%s}' % (b"[" * depth + b"]" * depth) for depth in (17, 98, 101, 600, 1200, 12_000)),
]


def mutated(data, chance):
    lines = data.split(b"\n")
    at, other = chance.randrange(len(lines)), chance.randrange(len(lines))
    match chance.randrange(16):
        case 0:
            del lines[at]
        case 1:
            lines.insert(other, lines[at])
        case 2:
            lines.insert(other, lines.pop(at))
        case _:
            pattern, line = _SCALAR if chance.random() < 0.8 else _NEST, lines[at]
            if values := [one for one in pattern.finditer(line) if line[one.end() :][:1] != b":"]:
                old = chance.choice(values)
                new = _instead_of(old[0], pattern.findall(lines[other]), chance)
                lines[at] = line[: old.start()] + new + line[old.end() :]
    return b"\n".join(lines)


def _instead_of(old, neighbours, chance):
    """Most often a value of the same type, which gets past a decoder."""
    alike = {b'"': _TEXTS, b"[": _OTHERS, b"{": _OTHERS}.get(old[:1], _NUMBERS)
    kinds = [alike, _NUMBERS + _TEXTS + _OTHERS, neighbours or alike, [old + b"," + old]]
    return chance.choice(*chance.choices(kinds, weights=[10, 5, 4, 1]))

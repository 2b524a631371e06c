"""Finds secrets in bytes: by the name that they stand under, and by their shape.

The shapes are Kingfisher's rules. Only its scanner is used, which never reaches the network.
Nothing is found for being random alone, so hashes and ids stay readable.
"""

import re
import threading
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from scoreledger.files import user_cache

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

CONTEXT_BYTES = 16 * 2**10  # a secret with its name fits in this, also a long private key
SHORTEST_NAMED = 6
# It begins the key that an agent is given, which works only on its runner and only for one epoch.
EPOCH_TOKEN_PREFIX = "scoreledger-"


class Secret(NamedTuple):
    value: bytes
    spans: tuple[tuple[int, int], ...]  # asterisks in these leave JSON valid
    kind: str  # its name, or its rule's
    is_sure: bool  # or else it may be a placeholder, as in an example


_EPOCH_TOKEN = re.compile(rb"%s[0-9a-f]{32}" % EPOCH_TOKEN_PREFIX.encode())


def find_secrets(data: bytes) -> list[Secret]:
    if len(data) <= SHORTEST_NAMED:
        return []
    text = _without_escapes(data)
    found: dict[tuple[int, int], Secret] = {}
    for secret in (*_by_name(text), *_in_urls(text), *_by_shape(text)):
        if _EPOCH_TOKEN.fullmatch(secret.value):
            continue
        if secret.is_sure or secret.spans[0] not in found:
            found[secret.spans[0]] = secret
    return [found[span] for span in sorted(found)]


def may_hold_secrets(lines: bytes) -> bool:
    """For many texts, each on lines of its own. False if `find_secrets` would find none in any."""
    text = _without_escapes(lines)
    # Our own rules stay within a line. One of Kingfisher's may run from one text over a secret in
    # the next, so its findings count also where they look masked.
    shaped = _with_spaces(text)
    return bool([*_by_name(text), *_in_urls(text), *_by_prefix(shaped)] or scanner().scan(shaped))


# Escapes

_ESCAPES = (
    *((b"\\n", b" \n"), (b"\\r", b"  "), (b"\\t", b"  "), (b"\\b", b"  "), (b"\\f", b"  ")),
    *((b'\\"', b' "'), (b"\\\\", b"  "), (b"\\/", b"//")),
)
_COLOUR = re.compile(rb"\x1b\[[\d;]{0,20}[mK]")
_CODE_POINT = re.compile(rb"\\u(?:001[bB]\[[\d;]{0,20}[mK]|[0-9a-fA-F]{4})")


def _without_escapes(data: bytes) -> bytes:
    """Of the same length. In JSON, `\\nTOKEN=…` begins a line, and `\\"` ends a value."""

    def blank(match: re.Match[bytes]) -> bytes:
        return b" " * len(match[0])

    if b"\\" in data:
        data = _CODE_POINT.sub(blank, data)
        for escape, plain in _ESCAPES:
            data = data.replace(escape, plain)
    return _COLOUR.sub(blank, data)


# Names

_SECRET_NAME = re.compile(
    r"(?:(?:^|_)(?:key|auth(?:orization)?(?:_header)?|credentials?|cookie)|._(?:pass|pwd|pat)"
    r"|(?:api|access|secret)_?key(?:s|_base)?|token|secret|passw(?:or)?d|passphrase)(?:_\d+|_bedrock)?$"
)
_PUBLIC_NAME = re.compile(
    r"(?:^|_)(?:(?:pub|public|publishable|gpg|cache|primary|foreign|sort|partition|row|hash|object"
    r"|s3|idempotency)_key|(?:page|next|continuation|pagination|cursor|sync|[be]os|pad|unk)_?token"
    r"|to_pass)$"
)
_PLAIN_KEY_NAME = re.compile(
    r"(?<!api_)(?<!api)(?<!access_)(?<!access)(?<!secret_)(?<!secret)(?<!private_)(?<!auth_)key$"
)
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[-.]")
_NAME_START = re.compile(rb"[\w.-]{0,80}")
_VALUE_CHAR = rb"""[^\x00-\x20"'`\\\x7f-\xff]"""
_VALUE = re.compile(_VALUE_CHAR + b"{0,4096}")
_BARE_VALUE = re.compile(b"(?:(?![,;&)}\\]<>|])%s){0,4096}" % _VALUE_CHAR)
_MOST_NESTED = 8  # names inside one value, or `token=token=…` would take quadratic time
_AFTER_NAME = (
    rb"(?:[-_](?:\d{1,3}|bedrock))?"
    rb"""(?P<between>(?: {0,8}["'])?(?:[ \t]{0,40}(?:=>|:=|[=:,])[ \t]{0,40}| {1,4})"""
    rb"""(?P<quote>["'`])?)(?P<scheme>(?:bearer|basic|token) )?"""
    rb"(?=[\w/+!@#^]%s{%d})" % (_VALUE_CHAR, SHORTEST_NAMED - 1)
)
# One pattern for each word, since a pattern that begins with plain letters is many times faster.
_NAMED = [
    re.compile(word + _AFTER_NAME)
    for word in (
        *(rb"key(?:s|_base)?", b"token", b"secret", rb"pass(?:wd|word|phrase)?", b"pwd"),
        *(rb"auth(?:orization)?(?:[-_]header)?", b"credentials?", b"cookie", b"_pat"),
    )
]
_CODE = re.compile(rb"[A-Za-z_][\w.]*[(\[].*|[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+|[A-Z]+(?:_[A-Z\d]+)+")
_WORDS = re.compile(rb"[A-Za-z_]+")
_PATH_OR_URL = re.compile(rb"(?:/[\w.-]+)+/?|(?:[\w.-]+/)+[\w.-]+\.[a-z]{1,5}|[\w+]+://.*")
_PLACEHOLDER = re.compile(rb"\*\*\*|\.\.\.|\$[({]|(?i:x{6})|os\.environ")
_NUMBER = re.compile(rb"[\d_.:+-]+")
_ID = re.compile(rb"(?:\w+[-_:])?[0-9a-fA-F-]+")
_PASSWORD = rb"[\w.%+-]{0,128}:(?![$*])([\w.~%!$&*+,;=:#^-]{6,256})"
_URL_PASSWORD = re.compile(rb"://(?<=[a-z]{2}://)%s@\w" % _PASSWORD)
# An ordinary value may stand in these places too, so only a generated one counts.
_IN_REQUESTS = {
    "url-user": re.compile(rb"://(?<=[a-z]{2}://)([\w-]{16,256})@\w"),
    "url-key": re.compile(rb"key=(?<=[?&]key=)([\w-]{16,256})"),
    "user-password": re.compile(rb"""-u(?<=[ -]-u)(?:ser)?[ =] ?["']?%s""" % _PASSWORD),
}


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    words = _words(name)
    return bool(_SECRET_NAME.search(words)) and not _PUBLIC_NAME.search(words)


def is_ordinary_key(name: str, value: bytes) -> bool:
    """Such as PARTITION_KEY=customer_region, whose value may be in any program."""
    words = _words(name)
    if looks_generated(value) or not _PLAIN_KEY_NAME.search(words):
        return False
    return bool(_PUBLIC_NAME.search(words)) or not _has_digit(value)


def _words(name: str) -> str:
    return _WORD_START.sub("_", name).lower().strip("_")


def _by_name(text: bytes) -> Iterator[Secret]:
    lower = text.lower()
    for pattern in _NAMED:
        outer_end = nested = 0
        for match in pattern.finditer(lower):
            nested = nested + 1 if match.end() < outer_end else 0
            if nested > _MOST_NESTED or not (name := _name_at(match, text)):
                continue
            is_variable = name.isupper() and match["between"].rstrip(b" \"'`") == b"="
            value = _matched(
                _VALUE if is_variable or match["quote"] else _BARE_VALUE, text, match.end()
            )
            outer_end = outer_end if nested else match.end() + len(value)
            if is_variable and not match["quote"]:
                value = value.rstrip(b".,;)}]")
            if _is_secret(name, value, match, is_variable=is_variable):
                span = (match.end(), match.end() + len(value))
                yield Secret(value, (span,), name, looks_generated(value))


def _matched(pattern: re.Pattern[bytes], text: bytes, start: int = 0) -> bytes:
    return match[0] if (match := pattern.match(text, start)) else b""


def _name_at(match: re.Match[bytes], text: bytes) -> str | None:
    """None unless it is a secret's, and is given a value there."""
    before = _matched(_NAME_START, text[max(match.start() - 80, 0) : match.start()][::-1])
    name = text[match.start() - len(before) : match.start("between")].decode()
    sign, is_quoted = match["between"].translate(None, b" \t\"'`"), bool(match["quote"])
    if sign in (b"", b",") and not (name.startswith("--") and (is_quoted or not sign)):
        return None  # prose, and no option with its argument
    if not is_quoted and match["between"].lstrip().startswith((b'"', b"'")):
        return None  # JSON's numbers, or a quotation's end
    return name if is_secret_name(name) else None


def _is_secret(name: str, value: bytes, match: re.Match[bytes], *, is_variable: bool) -> bool:
    if len(value) < SHORTEST_NAMED or _PLACEHOLDER.search(value):
        return False
    if _NUMBER.fullmatch(value) or is_path_or_url(value):
        return False
    is_identifier = b" " in match["between"] and not match["quote"] and _WORDS.fullmatch(value)
    if is_identifier or _CODE.fullmatch(value):  # such as `auth: UserAPIKeyAuth`
        parts = re.split(rb"[_.(\[]", value)
        if not any(looks_generated(one) and (len(one) >= 20 or _has_digit(one)) for one in parts):
            return False
    if is_variable:
        return True
    words, is_generated = _words(name), looks_generated(value)
    if match["scheme"]:
        return is_generated or _has_digit(value)
    if _PLAIN_KEY_NAME.search(words):  # such as run_key, which names more ids than secrets
        return is_generated and words != "key" and not _ID.fullmatch(value)
    if words in ("token", "auth") or words.endswith("_pass"):  # also a model's, or a test's
        return is_generated
    is_text = bool(match["quote"]) and ("pass" in words or not re.fullmatch(rb"\w+", value))
    return is_generated or is_text or _has_digit(value)


def _in_urls(text: bytes) -> Iterator[Secret]:
    for match in _URL_PASSWORD.finditer(text):
        if _has_digit(value := match[1]) or looks_generated(value):
            yield Secret(value, (match.span(1),), "url-password", looks_generated(value))
    for kind, pattern in _IN_REQUESTS.items():
        for match in pattern.finditer(text):
            if looks_generated(match[1]):
                yield Secret(match[1], (match.span(1),), kind, is_sure=True)


def is_path_or_url(value: bytes) -> bool:
    """A key in base64 may hold slashes too."""
    if not _PATH_OR_URL.fullmatch(value):
        return False
    return not (re.fullmatch(rb"[A-Za-z\d/]+", value) and _is_mixed_case(value))


def looks_generated(value: bytes) -> bool:
    """Letters and digits take turns in it, as they do not in words."""
    if len(value) < 12:
        return False
    turns = len(re.findall(rb"[A-Za-z](?=\d)|\d(?=[A-Za-z])", value))
    in_words = sum(map(len, re.findall(rb"[A-Z]?[a-z]{4,}", value)))
    if turns >= (2 if len(value) >= 20 and value.isalnum() else 4):
        return True
    return _is_mixed_case(value) and 2 * in_words < len(value)


def _is_mixed_case(value: bytes) -> bool:
    lower, upper = (len(re.findall(letters, value)) for letters in (rb"[a-z]", rb"[A-Z]"))
    return 3 * min(lower, upper) >= max(lower, upper, 1)


def _has_digit(value: bytes) -> bool:
    return len(value) >= 8 and re.search(rb"\d", value) is not None


# Shapes

# Many of Kingfisher's rules want a space or a quote after a secret, and valid UTF-8 around it.
_SEPARATORS = bytes([*range(9), *range(14, 32), *range(127, 256)]) + b",()[]<>&|\\"
_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))
_FULL_STOP = re.compile(rb"""\.(?![^\s"'])""")
# Kingfisher knows these only in one vendor's exact format, or beside their other half.
_PREFIXED = {
    "model-api-key": re.compile(rb"sk-(?<![\w-]sk-)[\w-]{20,400}"),
    "huggingface-access-token": re.compile(rb"hf_(?<!\whf_)[A-Za-z\d]{30,40}\b"),
    "aws-access-token": re.compile(rb"AKIA(?<!\wAKIA)[A-Z\d]{16}\b(?<!EXAMPLE)"),
}
_BASE64 = re.compile(rb"[\w+/-]{0,80}")
_loading = threading.Lock()


def scanner() -> "Scanner":
    with _loading:
        return _scanner()


@cache
def _scanner() -> "Scanner":
    from kingfisher_sdk import Rules, Scanner

    return Scanner(Rules(cache_dir=user_cache() / "secret-rules"), base64=False)


def _with_spaces(text: bytes) -> bytes:
    return _FULL_STOP.sub(b" ", text.translate(_TO_SPACES))


def _by_prefix(text: bytes) -> Iterator[Secret]:
    for kind, pattern in _PREFIXED.items():
        for match in pattern.finditer(text):
            is_key = looks_generated(match[0][3:]) or re.search(rb"[A-Za-z\d]{20}", match[0])
            if is_key and not _is_in_base64(text, *match.span()):
                yield Secret(match[0], (match.span(),), kind, is_sure=True)


def _by_shape(text: bytes) -> Iterator[Secret]:
    yield from _by_prefix(text := _with_spaces(text))
    for finding in scanner().scan(text):
        place = finding.location
        start, end = place["start_offset"], place["end_offset"]
        # A match of several lines may run from one of JSON's strings into another.
        word = rb"[\w+/=]{32,}" if b'"' in text[start:end] else rb"\S+"
        spans = tuple(one.span() for one in re.compile(word).finditer(text, start, end))
        value = b"\n".join(text[left:right] for left, right in spans)
        is_masked = not value or b"***" in value
        if finding.visible and not is_masked and not _is_in_base64(text, start, end):
            kind = re.split("[./]", finding.rule_id)[-1]
            yield Secret(value, spans, kind, len(value) >= 32 or looks_generated(value))


def _is_in_base64(text: bytes, start: int, end: int) -> bool:
    """An image or a model's encrypted reasoning holds a short prefix such as `ghp_` by chance."""
    around = _matched(_BASE64, text[max(start - 80, 0) : start][::-1])[::-1]
    if text[start:end].isalnum():  # what follows any other may be the rest of a longer key
        around += _matched(_BASE64, text, end)
    return len(around) >= 20 and _is_mixed_case(around) and looks_generated(around)

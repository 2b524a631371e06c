"""Reads the files that users write, replaces files whole, and finds the user's own folders."""

import json
import os
import re
import shutil
import tomllib
import unicodedata
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from scoreledger.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from platformdirs.unix import Unix

MAX_SETTINGS_BYTES = 2**20
_TYPE_NAMES = {
    "`str`": "text",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a table",
}


def user_path(given: str | os.PathLike[str]) -> Path:
    """With `~` expanded as a shell does it: one that names no user stays as it is."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"a path must be text or a Path, and not {type(given).__name__}")
    return Path(os.path.expanduser(given))


def read_text(
    path: Path, *, max_bytes: int | None = MAX_SETTINGS_BYTES, errors: str = "strict"
) -> str:
    """A user's text, whichever editor or shell wrote it. Every failure is an InputError.

    `errors` is as for `bytes.decode`.
    """
    try:
        with path.open("rb") as file:
            data = file.read(-1 if max_bytes is None else max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if max_bytes is not None and len(data) > max_bytes:
        raise InputError(f"{path} is over {max_bytes:,} bytes, which is too large for its use")
    return _text_of(path, data, errors)


def _text_of(path: Path, data: bytes, errors: str = "strict") -> str:
    try:
        return decode_text(data, errors).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error


def decode_text(data: bytes, errors: str = "strict") -> str:
    """For a user's text that is not in a file. Its line ends stay as they are."""
    return data.decode(encoding_of(data), errors)


def encoding_of(start: bytes) -> str:
    """UTF-8 with or without a BOM, or UTF-16 with one, as PowerShell redirects output."""
    return "utf-16" if start.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig"


@dataclass(frozen=True)
class SettingsFile:
    """A TOML or JSON file that a user wrote. Its errors name the line of the mistake."""

    path: Path
    text: str
    data: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "SettingsFile":
        return cls.parse(path, read_text(path))

    @classmethod
    def parse(cls, path: Path, content: str | bytes) -> "SettingsFile":
        """For one that is not on the disk. `path` gives its format, and names it in errors."""
        is_json = path.suffix.lower() == ".json"
        text = content if isinstance(content, str) else _text_of(path, content)
        try:
            data = json.loads(text, object_pairs_hook=_table_of) if is_json else tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            kind = "JSON" if is_json else "TOML"
            raise InputError(f"{path} is not valid {kind}: {error}{odd_space_in(text)}") from error
        if not isinstance(data, dict):
            raise InputError(f"{path} must hold a JSON object")
        return cls(path, text, data)

    def table(self, *keys: str) -> dict[str, Any] | None:
        found: Any = self.data
        for depth, key in enumerate(keys, start=1):
            if (found := normalised(found).get(key)) is None:
                return None
            if not isinstance(found, dict):
                raise self.error(".".join(keys[:depth]), "it must be a table")
        return normalised(found)

    def convert[T: msgspec.Struct](
        self, table: dict[str, Any], kind: type[T], at: str = "", *, strict: bool = True
    ) -> T:
        table = self.normalised(table, at)
        known = kind.__struct_fields__
        unknown = [key for key in table if key not in known]
        if unknown and kind.__struct_config__.forbid_unknown_fields:
            fix = did_you_mean(unknown[0], known, f"use {', '.join(known)}")
            raise self.error(f"{at}.{unknown[0]}", f"unknown key; {fix}")
        try:
            return msgspec.convert(table, kind, strict=strict)
        except msgspec.ValidationError as error:
            problem, _, place = str(error).partition(" - at `$")
            if choices := _choices(kind, place.strip(".`")):
                problem = f"it must be one of {', '.join(choices)}"
            raise self.error(at + place.rstrip("`"), _in_plain_words(problem)) from error

    def normalised(self, table: dict[str, Any], at: str = "") -> dict[str, Any]:
        """As the function, but it refuses two spellings of one key."""
        spellings: dict[str, str] = {}
        for key in table:
            if (first := spellings.setdefault(normalised_key(key), key)) != key:
                raise self.error(at, f"{first!r} and {key!r} are one key: keep one")
        return normalised(table)

    def error(self, place: str, problem: str) -> InputError:
        """`place` is a path such as agents[1].command."""
        place = place.lstrip(".")
        line = self._line_of(place)
        where = f"{self.path}, line {line}" if line else str(self.path)
        return InputError(f"{where}: {place}: {problem}" if place else f"{where}: {problem}")

    def _line_of(self, place: str) -> int | None:
        # Parsers give no positions, so each key of the path is looked for after the one before.
        position = None
        for key, index in re.findall(r"([^.\[\]]+)(?:\[(\d+)\])?", place):
            name = re.escape(key).replace("_", "[-_]")
            pattern = re.compile(rf"""(?im)(?:^|[{{,.\[])[ \t]*["']?({name})["']?[ \t]*[=:.\]]""")
            matches = list(pattern.finditer(self.text, position or 0))
            if matches:
                position = matches[min(int(index or 0), len(matches) - 1)].start(1)
        return None if position is None else self.text.count("\n", 0, position) + 1


def _table_of(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"{key[:80]!r} is given twice, so keep one")
    return table


def normalised(table: dict[str, Any]) -> dict[str, Any]:
    """Its keys in lower case, with underscores for hyphens."""
    return {normalised_key(key): value for key, value in table.items()}


def normalised_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def as_typed(text: str) -> str:
    """Pasted text, with plain spaces and with its accents composed."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def odd_space_in(text: str) -> str:
    """For the end of a parser's complaint, since an editor does not show one."""
    line = text.count("\n", 0, start := text.find("\xa0")) + 1
    return "" if start < 0 else f"; line {line} has a no-break space, so type a plain one"


def _choices(kind: type[msgspec.Struct], name: str) -> list[str]:
    """The words that a field can hold, if only some will do."""
    from msgspec import inspect

    fields = {field.name: field.type for field in getattr(inspect.type_info(kind), "fields", ())}
    kinds = getattr(fields.get(name), "types", [fields.get(name)])
    return [
        str(word) for one in kinds if isinstance(one, inspect.LiteralType) for word in one.values
    ]


def _in_plain_words(problem: str) -> str:
    problem = re.sub(r"Object missing required field `(\w+)`", r"\1 is missing", problem)
    problem = problem.replace(" | null", "").replace(" | ", "` or `")
    for name, words in _TYPE_NAMES.items():
        problem = problem.replace(name, words)
    return problem[0].lower() + problem[1:]


def replace_file(path: Path, data: bytes, *, mode: int = 0o644, durable: bool = True) -> None:
    with (
        atomic_replace(path, durable=durable) as draft,
        open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file,
    ):
        file.write(data)


@contextmanager
def atomic_replace(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Gives a path at which to make a file or a folder, which then takes the place of `path`.

    Readers see the old content or the new. An error, such as a full disk, keeps the old.
    """
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield draft
        if durable:
            fsync(draft)
        draft.replace(path)
    except BaseException:
        with suppress(OSError):
            remove_folder(draft) if draft.is_dir() else draft.unlink()
        raise
    if durable:
        with suppress(PermissionError):  # a folder that may be written to, but not listed
            fsync(path.parent)


def fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def try_writing(folder: Path, size: int) -> None:
    """The free space that a disk reports leaves out quotas, and what is reserved for root."""
    import tempfile

    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(os.urandom(size))


def remove_folder(folder: Path) -> None:
    """Also one in which an agent or a scorer has left read-only folders."""
    shutil.rmtree(folder, ignore_errors=True)
    if not os.path.lexists(folder):
        return
    for parent, folders, _ in os.walk(folder):
        for name in (".", *folders):
            with suppress(OSError):
                if not (path := Path(parent, name)).is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def user_cache() -> Path:
    """For what belongs to no one lab, and can be made again."""
    return _user_folders().user_cache_path


def user_data() -> Path:
    return _user_folders().user_data_path.resolve()


def _user_folders() -> "Unix":
    """The XDG folders on macOS too, where users' keys and trusted labs already are."""
    from platformdirs.unix import Unix

    return Unix("scoreledger")

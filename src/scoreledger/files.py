"""Reads the files that users write, replaces files whole, and finds the user's own folders."""

import json
import os
import re
import shutil
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from scoreledger.errors import InputError, did_you_mean

MAX_BYTES = 2**20
_TYPE_NAMES = {
    "`str`": "text",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a table",
}


@dataclass(frozen=True)
class SettingsFile:
    path: Path
    text: str
    data: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "SettingsFile":
        is_json = path.suffix.lower() == ".json"
        text = read_text(path)
        try:
            data = json.loads(text) if is_json else tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            kind = "JSON" if is_json else "TOML"
            raise InputError(f"{path} is not valid {kind}: {error}") from error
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
        table = normalised(table)
        known = kind.__struct_fields__
        unknown = [key for key in table if key not in known]
        if unknown and kind.__struct_config__.forbid_unknown_fields:
            fix = did_you_mean(unknown[0], known, f"use {', '.join(known)}")
            raise self.error(f"{at}.{unknown[0]}", f"unknown key; {fix}")
        try:
            return msgspec.convert(table, kind, strict=strict)
        except msgspec.ValidationError as error:
            problem, _, place = str(error).partition(" - at `$")
            raise self.error(at + place.rstrip("`"), _in_plain_words(problem)) from error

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


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES:,} bytes, too large for settings")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error


def normalised(table: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower().replace("-", "_"): value for key, value in table.items()}


def _in_plain_words(problem: str) -> str:
    problem = re.sub(r"Object missing required field `(\w+)`", r"\1 is missing", problem)
    problem = problem.replace(" | null", "").replace(" | ", "` or `")
    for name, words in _TYPE_NAMES.items():
        problem = problem.replace(name, words)
    return problem[0].lower() + problem[1:]


_MAX_FILE_BYTES = 2**20


def read_quoted(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > _MAX_FILE_BYTES:
        raise InputError(f"{path} is over {_MAX_FILE_BYTES:,} bytes: copy its few lines to a file")
    is_wide = data[:2] in (b"\xff\xfe", b"\xfe\xff")  # as PowerShell redirects output
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def replace_file(path: Path, data: bytes, *, mode: int = 0o644, durable: bool = True) -> None:
    """Readers see the old content or the new, and a full disk keeps the old."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if durable:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def remove_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if not os.path.lexists(folder):
        return
    # What is left lies in read-only folders.
    for parent, folders, _ in os.walk(folder):
        for name in (".", *folders):
            with suppress(OSError):
                if not (path := Path(parent, name)).is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "scoreledger")


def user_data() -> Path:
    default = Path.home() / ".local" / "share"
    return Path(os.environ.get("XDG_DATA_HOME") or default, "scoreledger").resolve()

"""A task: its files, who may see each of them, and its trees on the log."""

import dataclasses
import hashlib
import json
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Literal

from msgspec.structs import replace

from scoreledger.errors import InputError
from scoreledger.files import read_text
from scoreledger.ledger.episode_spec import Rules
from scoreledger.ledger.salted_payloads import Blob, Put
from scoreledger.ledger.secret_masking import Mask
from scoreledger.ledger.task_toml import TIDE_SCORER, TaskSettings, TaskToml
from scoreledger.ledger.trees.file_names import encode_name
from scoreledger.ledger.trees.manifest import PIECE_BYTES, Entry, write_manifest
from scoreledger.ledger.trees.task_from_trees import (
    MAX_BYTES,
    MAX_FILES,
    hidden_digest,
    salted_digest,
    task_digest,
)

# The agent sees public files. The judge sees all. Hidden ones are also kept out of bundles.
type Visibility = Literal["public", "private", "hidden"]

_NOT_DATA = ("*.py", "*Dockerfile*", "*docker-compose.y*ml", "*/judge_config.json")
_MAX_DEPTH = 100
_IGNORED_NAMES = {"__pycache__", ".git", ".DS_Store", ".pytest_cache", ".mypy_cache", ".ruff_cache"}


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    folder: Path
    digest: str
    step_times: tuple[float, ...]
    rules: Rules | None
    rescale: dict[str, str | float] | None
    hashes: dict[str, str]  # by path
    visibility: dict[str, Visibility]  # likewise
    hidden_digest: str | None = None  # once `digest` is salted

    @cached_property
    def needs_salt(self) -> bool:
        return self.hidden_digest is None and "hidden" in self.visibility.values()

    @cached_property
    def open_digest(self) -> str:
        """The digest of all but the hidden files. It is unsalted, so the same in every lab."""
        paths = (path for path in self.hashes if self.visibility[path] != "hidden")
        return task_digest({path: self.hashes[path] for path in paths})

    def salted(self, salt_key: bytes) -> "Task":
        """Returns the task with a digest from which its hidden files cannot be guessed."""

        def ref(piece: bytes) -> str:
            return Blob.salted(piece, salt_key).ref

        pieces = {path: self._store(path, Mask(), ref).pieces for path in self.paths("hidden")}
        hidden = hidden_digest(pieces)
        digest = salted_digest(self.open_digest, hidden)
        return dataclasses.replace(self, digest=digest, hidden_digest=hidden)

    def paths(self, visibility: Visibility) -> list[str]:
        return [path for path in self.hashes if self.visibility[path] == visibility]

    def setup_paths(self) -> list[str]:
        """The files that a runner needs for a Harbor trial: all but the judge's own."""
        if self.rules is None:
            return list(self.hashes)
        scorer = self.rules.scorer
        return [
            path
            for path, visibility in self.visibility.items()
            if visibility != "hidden" and path != scorer and not path.startswith("tests/")
        ]

    def check_scorer_packages(self) -> None:
        """Checks that scoreledger's own Python has the packages that the scorer needs."""
        for requirement in self.rules.packages if self.rules else ():
            from importlib import metadata

            if not any(True for _ in metadata.distributions(name=requirement.partition("==")[0])):
                raise InputError(f"{self.name}'s scorer needs a package: pip install {requirement}")

    def write_tree(self, paths: list[str], mask: Mask, put: Put) -> str | None:
        """Stores these files with `put`, and returns the ref of their tree."""
        folders = {str(parent) for path in paths for parent in PurePosixPath(path).parents[:-1]}
        entries = [Entry(encode_name(folder), "folder", 0o755) for folder in folders]
        return write_manifest([*entries, *(self._store(path, mask, put) for path in paths)], put)

    def _store(self, path: str, mask: Mask, put: Put) -> Entry:
        source, content_hash, pieces = self.folder / path, hashlib.sha256(), []
        with source.open("rb") as file:
            while piece := file.read(PIECE_BYTES):
                if mask.read(file.fileno(), file.tell() - len(piece), len(piece)) != piece:
                    raise InputError(
                        f"{source} holds the secret ${mask.name_in(source.read_bytes())}, which "
                        "would be logged with it: take it out, or unset that variable"
                    )
                content_hash.update(piece)
                pieces.append(put(piece))
            size = file.tell()
        if content_hash.hexdigest() != self.hashes[path]:
            raise InputError(f"{source} changed while it was being logged: run this again")
        mode = 0o755 if source.stat().st_mode & 0o100 else 0o644
        return Entry(encode_name(path), "file", mode, size=size, pieces=tuple(pieces))


def load_task(folder: Path) -> Task:
    declared = TaskToml.read(folder).settings()
    try:
        hashes = {path: hash_file(folder / path) for path in sorted(_checked_files(folder))}
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
    visibility = _visibilities(folder, list(hashes), declared)
    if rules := declared.rules:
        hidden = {path for path in hashes if visibility[path] == "hidden"} - {rules.final_scorer}
        rules = replace(rules, has_hidden_data=bool(hidden))
        for script in filter(None, (rules.scorer, rules.final_scorer)):
            _check_scorer(folder / script)
    return Task(
        name=_name_of(folder.resolve()),
        folder=folder,
        digest=task_digest(hashes),
        step_times=declared.step_times,
        rules=rules,
        rescale=declared.rescale,
        hashes=hashes,
        visibility=visibility,
    )


def _name_of(folder: Path) -> str:
    """Harbor keeps a task from its registry in ORG/NAME/DIGEST."""
    name = folder.parent.name if re.fullmatch("[0-9a-f]{64}", folder.name) else folder.name
    return os.fsencode(name).decode(errors="replace")


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _checked_files(folder: Path) -> Iterator[str]:
    size = 0
    for count, path in enumerate(_files(folder), start=1):
        size += path.stat().st_size
        if count > MAX_FILES or size > MAX_BYTES:
            raise InputError(
                f"the task {folder} holds over {MAX_FILES:,} files or {MAX_BYTES >> 30} GiB: "
                "keep large data in its image"
            )
        yield path.relative_to(folder).as_posix()


def _files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Follows links, since the judge needs the content. It skips a lab that is inside the task."""
    if (real := folder.resolve()) in above or (above and (folder / "store" / "lock").exists()):
        return
    if len(above) > _MAX_DEPTH:
        raise InputError(f"{folder} is over {_MAX_DEPTH} folders deep in its task: move it up")
    for path in folder.iterdir():
        if path.name in _IGNORED_NAMES:
            continue
        if path.is_dir():
            yield from _files(path, above | {real})
        elif path.is_file():
            yield path


def _check_scorer(path: Path) -> None:
    """Compiles it and runs nothing, so that a typo is found before an agent is paid for."""
    source = path.read_bytes()
    try:
        compile(source, str(path), "exec", dont_inherit=True)
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}") from error
    except (RecursionError, MemoryError) as error:
        raise InputError(f"{path} is nested too deeply for Python: simplify it") from error
    if b"grade" not in source and b"import *" not in source:
        raise InputError(f'{path} must define grade(path), returning {{"reward": ...}}')


def _visibilities(
    folder: Path, paths: Sequence[str], declared: TaskSettings
) -> dict[str, Visibility]:
    rules = declared.rules
    public = ["instruction.md", *copied_by_dockerfile(folder)]
    hidden = [posixpath.normpath(pattern) for pattern in declared.hidden]
    for pattern in hidden:
        if not any(matches(path, [pattern]) for path in paths):
            raise InputError(
                f"{folder / 'task.toml'} hides {pattern!r}, which matches no file: "
                "give paths from the task's folder, such as tests/heldout.json"
            )

    def visibility(path: str) -> Visibility:
        if matches(path, hidden) or (rules and path == rules.final_scorer):
            return "hidden"
        if matches(path, public) and not (rules and path == rules.scorer):
            return "public"
        is_for_tide_judge = (
            rules and rules.scorer == TIDE_SCORER and path.startswith("environment/")
        )
        return "hidden" if is_for_tide_judge and not matches(path, _NOT_DATA) else "private"

    return {path: visibility(path) for path in paths}


def matches(path: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern names the file or a folder above it."""
    names = [path, *map(str, PurePosixPath(path).parents)]
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


def copied_by_dockerfile(folder: Path) -> Iterator[str]:
    """Patterns for the files that the agent's image gets."""
    context = folder / "environment"
    if not (context / "Dockerfile").is_file():
        return
    text = read_text(context / "Dockerfile", max_bytes=None, errors="replace")
    text = re.sub(r"\\[ \t]*\n", " ", re.sub(r"(?m)^[ \t]*#.*\n", "", text))
    for flags, rest in re.findall(r"(?im)^[ \t]*(?:COPY|ADD)[ \t]+((?:--\S+[ \t]+)*)(.*)", text):
        if "--from" in flags:
            continue
        words = rest.split()
        with suppress(ValueError):
            words = [str(word) for word in json.loads(rest)] if rest.startswith("[") else words
        for source in words[:-1]:
            # As in Docker, no source leads out of the context, and * does not cross a slash.
            pattern = posixpath.normpath("/" + source.strip("\"'")).lstrip("/")
            for match in context.glob(pattern.replace("**", "*")) if pattern else [context]:
                yield re.sub(r"([*?\[])", r"[\1]", match.relative_to(folder).as_posix())

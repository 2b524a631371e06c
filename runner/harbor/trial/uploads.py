"""Compares the files that an agent puts into its sandbox with the task's solution and tests.

Only a match is logged, since such files may hold the agent's credentials.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment

from scoreledger.ledger.answer_key import MAX_FILE_BYTES, UPLOADED, AnswerKey, files_to_read

_MOST_FILES = 2000  # of one upload
_SOURCES = {"upload_file": "source_path", "upload_dir": "source_dir"}
_is_watching = ContextVar("is_watching", default=False)


class UploadWatcher:
    def __init__(
        self, environment: BaseEnvironment, task: Path, warn: Callable[[str, str], Awaitable[None]]
    ) -> None:
        self._task = task
        self._warn = warn
        for name, source in _SOURCES.items():
            setattr(environment, name, self._checking(getattr(environment, name), source))

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watches only the agent's own code, since Harbor and the runner upload files too."""
        token = _is_watching.set(True)
        try:
            yield
        finally:
            _is_watching.reset(token)

    async def check(self, paths: Iterable[str | Path]) -> None:
        for path in paths:
            if found := await asyncio.to_thread(self._find, Path(path)):
                await self._warn(UPLOADED, found)

    def _checking(
        self, upload: Callable[..., Awaitable[None]], source: str
    ) -> Callable[..., Awaitable[None]]:
        async def checked(*arguments: Any, **named: Any) -> None:
            if _is_watching.get():
                await self.check(arguments[:1] or [named[source]])
            await upload(*arguments, **named)

        return checked

    def _find(self, path: Path) -> str | None:
        for file, _ in _sized_files(path, _MOST_FILES):
            with suppress(OSError), file.open("rb") as opened:
                text = opened.read(4 * MAX_FILE_BYTES).decode(errors="replace")
                for match in self._key.matches(text):
                    return f"its upload {file.name} has text of {match.path}: {match.line[:200]}"
        return None

    @cached_property
    def _key(self) -> AnswerKey:
        task = self._task
        sizes = {file.relative_to(task).as_posix(): size for file, size in _sized_files(task, None)}
        return AnswerKey.of({path: (task / path).read_bytes() for path in files_to_read(sizes)})


def _sized_files(path: Path, most: int | None) -> Iterator[tuple[Path, int]]:
    files = filter(Path.is_file, path.rglob("*") if path.is_dir() else [path])
    return ((file, file.stat().st_size) for file in islice(files, most))

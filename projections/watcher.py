"""Keeps the tables of a lab or a bundle current. While nothing changes, it starts no server."""

import asyncio
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from scoreledger.lab.judge_process import judge_service
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.reader import Source
from scoreledger.lab.trusted_folders import is_trusted
from scoreledger.projections.database import Database

if TYPE_CHECKING:
    from scoreledger.lab.connection import HeadWatcher


class DatabaseWatcher:
    def __init__(self, source: Source, reward: str | None = None) -> None:
        self.source = source
        self._reward = reward
        self._loaded: tuple[str, Database | None] | None = None
        self._head_watcher: HeadWatcher | None = None

    def version(self) -> str:
        """It changes whenever the tables may have. An acknowledged event is in the log's files."""
        place, marks = self.source.place, list[object]()
        if isinstance(place, Path):
            paths = [place]
        elif isinstance(place, RemoteLab):
            from scoreledger.lab.connection import HeadWatcher

            self._head_watcher = self._head_watcher or HeadWatcher(place)
            paths = sorted(place.projections.glob("*"))
            marks.append(self._head_watcher.last_message())
        else:
            own = sorted(place.projections.glob("*"))
            paths = [*place.log_blocks(), place.checkpoint, place.public_key, *own]
            marks.append(is_trusted(place))
            with suppress(OSError):
                marks.append(judge_service(place).has_users())
        for path in filter(lambda path: path.name != "__pycache__", paths):
            with suppress(OSError):
                status = path.stat()
                marks.append((path.name, status.st_size, status.st_mtime_ns))
        return sha256(ascii(marks).encode()).hexdigest()[:16]

    def current(self) -> tuple[str, Database | None]:
        """With the version that it is no older than. None where there is no lab yet."""
        version, place = self.version(), self.source.place
        if self._loaded is None or self._loaded[0] != version:
            self._loaded = None
            exists = isinstance(place, Path) or place.exists()
            database = (
                asyncio.run(Database.of(self.source, reward=self._reward)) if exists else None
            )
            self._loaded = version, database
        return self._loaded

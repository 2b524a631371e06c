"""Moves the sealed tries of a judge's fold to a scratch file.

A long try has thousands of snapshots, and a judge seldom looks at one again.
"""

import os
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

from scoreledger.ledger.episode_spec import RetryPolicy
from scoreledger.ledger.fold.episodes import Episode
from scoreledger.ledger.fold.grading_rules import Regrading
from scoreledger.ledger.fold.tries import Try

_CACHED_TRIES = 16


class Archive:
    def __init__(self, folder: Path) -> None:
        # It has no name, so no other process can change what is unpickled.
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._end = 0
        self._load = lru_cache(_CACHED_TRIES)(self._read)

    def take(self, episode: Episode) -> None:
        """Call it only when nobody is watching one of the episode's tries for a change."""
        for number, ended in enumerate(episode.tries):
            if isinstance(ended, Try) and ended.seal:
                data = pickle.dumps(ended, pickle.HIGHEST_PROTOCOL)
                with suppress(OSError):  # on a full disk it stays in memory
                    if os.pwrite(self._file.fileno(), data, self._end) == len(data):
                        stand_in = _ArchivedTry(ended, self._load, self._end, len(data))
                        episode.tries[number] = cast(Try, stand_in)
                        self._end += len(data)

    def close(self) -> None:
        self._file.close()

    def _read(self, offset: int, size: int) -> Try:
        return cast(Try, pickle.loads(os.pread(self._file.fileno(), size, offset)))


class _ArchivedTry:
    """Stands in for a try that was moved to disk. It keeps in memory what a pass over all episodes
    needs, and the regrades, which are all that can still change."""

    __slots__ = ("_load", "_number", "_offset", "_size", "regradings", "seal", "should_retry")

    def __init__(self, ended: Try, load: Callable[[int, int], Try], offset: int, size: int) -> None:
        self.seal, self.should_retry = ended.seal, ended.should_retry
        self.regradings: tuple[Regrading, ...] = ended.regradings
        self._number = ended.start.try_number
        self._load, self._offset, self._size = load, offset, size

    def may_be_retried(self, policy: RetryPolicy) -> bool:
        seal = self.seal
        return seal is not None and policy.allows(seal.cause, self._number, self.should_retry)

    def __getattr__(self, name: str) -> Any:
        whole = self._load(self._offset, self._size)
        whole.regradings = self.regradings
        return getattr(whole, name)

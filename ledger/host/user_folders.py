"""Where scoreledger keeps what belongs to no one lab."""

import os
from pathlib import Path


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "scoreledger")


def user_data() -> Path:
    default = Path.home() / ".local" / "share"
    return Path(os.environ.get("XDG_DATA_HOME") or default, "scoreledger").resolve()

"""Finds the files of custom projections, without running any."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

ENTRY_POINT_GROUP = "scoreledger.projections"
_SUFFIXES = (".sql", ".py")


def files_in(folder: Path) -> list[Path]:
    """A name that starts with _ or . is a helper's or an editor's."""
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    return [p for p in paths if p.suffix.lower() in _SUFFIXES and not p.name.startswith(("_", "."))]


def package_folders() -> Iterator[tuple[str, list[Path]]]:
    """By the package that each entry point names. It has no folders if it cannot be found."""
    from importlib.metadata import entry_points

    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            spec = find_spec(entry.module)
        except Exception:  # it imports the packages above this one
            spec = None
        yield entry.value, [Path(one) for one in (spec and spec.submodule_search_locations) or ()]

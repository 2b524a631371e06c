"""Lets a lab's code run: when the user says so, or when they agree before a run."""

from collections.abc import Callable
from pathlib import Path

from scoreledger.errors import InputError
from scoreledger.lab import trusted_folders
from scoreledger.lab.folder import LabFolder


def set_trust(location: str, *, undo: bool = False) -> Path:
    """Gives the lab's folder. It takes a location, since an untrusted lab may refuse to open."""
    if "://" in location:
        raise InputError("only a folder is trusted: at a URL, the roles say who may start runs")
    lab = LabFolder.at(location)
    if not lab.root.is_dir():
        lab.must_exist()
    if undo:
        trusted_folders.distrust(lab)
    else:
        trusted_folders.trust(lab)
    return lab.root


def require_trust(lab: LabFolder, confirm: Callable[[str], bool]) -> None:
    """Before code that the log names is run. `confirm` is given the reason for asking."""
    trusted_folders.trust_if_new(lab)
    if trusted_folders.is_trusted(lab):
        return
    if not confirm(
        f"{lab.root} is not marked as trusted, and going on runs the code that it names."
    ):
        raise InputError("nothing was run, since the lab is not trusted")
    trusted_folders.trust(lab)

"""Lets a lab's code run: when the user says so, or when they agree before a run.

In a lab that you have not trusted:

- Reading, verifying and exporting work. They ignore `cache/`, and `trust` deletes it.
- Python projections and custom rules are skipped, with a warning.
- Each SQL projection runs on copies of its tables, with no file, network or extension.
- `audit` runs scorers in a sandbox, as it does for a bundle.
- Commands that start no scorer or agent work as usual, such as `checkpoint`, `dispute`, `exclude`,
  `redact`, `cancel`, `import` and `key --rotate`.
- Commands that start one ask first on a terminal. In a script, in Python and in Harbor they
  continue, and the lab stays untrusted.
- Every command stops at a symlink among the store's, key's or server's files. One that writes also
  stops at a symlink at the top of `work/` or `logs/`.

Trust is recorded in `~/.local/share/scoreledger/trusted/`, or under `$XDG_DATA_HOME`, for one lab
in one folder. A folder that has projections before its first run needs `trust` too. The projections
of an installed package always run.
"""

from collections.abc import Callable
from pathlib import Path

from scoreledger.errors import InputError
from scoreledger.lab import trusted_folders
from scoreledger.lab.folder import LabFolder


def set_trust(location: str, *, undo: bool = False) -> Path:
    """Returns the lab's folder. It takes a location, since an untrusted lab may refuse to open."""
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
        f"{lab.root} is not marked as trusted, and continuing runs the code that it names."
    ):
        raise InputError("nothing was run, since the lab is not trusted")
    trusted_folders.trust(lab)

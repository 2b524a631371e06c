"""Which lab folders may run code unasked: those begun here, and those that the user named.

Whoever sends a folder chooses all that is in it, so the record is kept in the user's own data.
It holds the folder's path, the lab's id, and the ctime of a file that nothing ever writes to.
No archive can set a ctime, so whatever is unpacked or copied to that path is not trusted.
"""

import os
import shlex
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import chain
from pathlib import Path

import msgspec

from scoreledger.errors import InputError, ScoreledgerError
from scoreledger.files import remove_folder, replace_file, user_data
from scoreledger.lab.folder import LabFolder
from scoreledger.system import locks


class _Record(msgspec.Struct, frozen=True):
    ctime_ns: int
    ledger: str | None  # None until the log has begun


def is_trusted(lab: LabFolder) -> bool:
    if not lab.needs_trust:
        return True
    try:
        recorded = msgspec.json.decode(_record_path(lab).read_bytes(), type=_Record)
        found = _identify(lab)
    except (OSError, msgspec.DecodeError):
        return False
    ledgers = {recorded.ledger, found.ledger} - {None}
    return recorded.ctime_ns == found.ctime_ns and len(ledgers) < 2


def trust(lab: LabFolder) -> None:
    """Trusting a folder again adds the id of a lab that has begun there since."""
    lab.create()
    with locks.holding(lab.run / "trust.lock"):
        if not is_trusted(lab):  # its cache may hold any numbers
            lab.cache.unlink() if lab.cache.is_symlink() else remove_folder(lab.cache)
        os.close(os.open(lab.store_lock, os.O_RDONLY | os.O_CREAT, 0o600))
        _save(_record_path(lab), msgspec.json.encode(_identify(lab)))


def distrust(lab: LabFolder) -> None:
    _record_path(lab).unlink(missing_ok=True)


def trust_if_new(lab: LabFolder) -> None:
    """A folder that has no log yet may still have been sent, with code or links in it."""
    refuse_links(lab, to_run=True)
    has_contents = lab.exists() or lab.private_key.exists() or any(lab.projections.glob("*"))
    if not (has_contents or is_trusted(lab)):
        refuse_links_in_store(lab)
        trust(lab)


def why_untrusted(lab: LabFolder) -> str:
    return (
        "the lab is not marked as trusted: if it is yours, or its code may run as you, run "
        f"`scoreledger trust --lab {shlex.quote(lab.location)}`"
    )


def refuse_links(lab: LabFolder, *, to_run: bool = False) -> None:
    """Even a reader writes in the folder, and a link would lead it to any of the user's files."""
    if not is_trusted(lab):
        _refuse_any_link(lab, _opened_by_commands(lab, to_run))


def refuse_links_in_store(lab: LabFolder) -> None:
    """Call it before a server opens the store. Unlike `refuse_links`, it is slow in a large lab."""
    if not is_trusted(lab):
        walk = chain(lab.store.walk(), lab.damaged.walk())
        files = (parent / name for parent, _, names in walk for name in names)
        _refuse_any_link(lab, chain(_opened_by_commands(lab, to_run=False), files))


def _refuse_any_link(lab: LabFolder, paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            if stat.S_IFMT(path.lstat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
                raise InputError(f"{path} is a link or a special file, and {why_untrusted(lab)}")


def _opened_by_commands(lab: LabFolder, to_run: bool) -> Iterator[Path]:
    yield from (lab.checkpoint, lab.withheld, lab.damaged)
    for pattern in ("judge.*", ".judge.*", ".checkpoint.*"):  # with their drafts
        yield from lab.root.glob(pattern)
    for folder in (lab.run, lab.store, *((lab.all_work, lab.all_logs) if to_run else ())):
        yield from (folder, *folder.glob("*"))


def _identify(lab: LabFolder) -> _Record:
    ledger = None
    with suppress(ScoreledgerError):  # whoever reads the log names the damage
        if lab.checkpoint.is_file() and (note := lab.read_checkpoint()):
            ledger = note.checkpoint.ledger
    return _Record(lab.store_lock.lstat().st_ctime_ns, ledger)


def _record_path(lab: LabFolder) -> Path:
    return user_data() / "trusted" / sha256(os.fsencode(os.path.realpath(lab.root))).hexdigest()


def _save(path: Path, record: bytes) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (path.exists() and path.read_bytes() == record):
            replace_file(path, record, mode=0o600)
    except OSError as error:
        raise InputError(
            f"cannot record in {path.parent} that the lab is trusted ({error.strerror}): "
            "set $XDG_DATA_HOME to a writable folder"
        ) from error

"""`gc`: shows what a lab's size is made of, and removes what no proof, fork or replay needs."""

import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import batched

from scoreledger.api.verify import short_ids
from scoreledger.errors import InputError, StoreError, is_disk_full
from scoreledger.files import remove_folder, try_writing
from scoreledger.judge import protocol as p
from scoreledger.lab import shrink
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.services import store_in_use
from scoreledger.lab.space import Drops, Part, Survey, size_of, survey
from scoreledger.lab.trusted_folders import refuse_links_in_store
from scoreledger.ledger import fault_injection
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_episodes
from scoreledger.runner.lab_session import ask_judge
from scoreledger.system import locks

_MAX_SNAPSHOTS_PER_EVENT = 10_000
_ROOM_BYTES = 2**18  # for the server's settings and a few events


@dataclass(frozen=True)
class GcResult:
    """What was removed or, until `is_done`, would be."""

    parts: list[Part]  # of the lab as it was, the largest first
    snapshots: dict[str, int]  # how many are dropped, by episode
    size_before: int
    size_after: int
    is_done: bool


def gc(
    lab: LabFolder,
    names: Sequence[str] = (),
    *,
    keep_snapshots: bool = False,
    dry_run: bool = False,
    announce: Callable[[GcResult], None] = lambda _: None,
    confirm: Callable[[], bool],
    warn: Callable[[str], None] = lambda _: None,
) -> GcResult:
    """Drops the intermediate snapshots of the sweeps or episodes `names`, by default of all.

    From the whole lab it removes what is redacted, what nothing names, and the cache. `announce`
    is told what would go, and `confirm` is then asked.
    """
    if isinstance(lab, RemoteLab):
        raise InputError(
            "`gc` works on a folder, since servers refuse to delete from a lab: restore a backup "
            "into a folder, run `gc` there, and import that into new servers"
        )
    if names and keep_snapshots:
        raise InputError("--keep-snapshots removes no snapshots: leave it out, or name nothing")
    lab.must_exist()
    refuse_links_in_store(lab)
    with _only_gc(lab):
        _make_room(lab)
        if not dry_run:
            _check_idle(lab)
        choose = _no_snapshots if keep_snapshots else partial(_intermediate, names, warn)
        # What stays is read first, since a dropped snapshot might hold the only sound copy.
        found = asyncio.run(survey(lab, choose, checks_blobs=not dry_run))
        _warn_of_copies(lab, found, warn)
        counts = {id_: len(indexes) for id_, indexes in found.drops.items()}
        before = sum(part.size for part in found.parts)
        after = sum(part.size for part in found.parts if not part.goes)
        announce(planned := GcResult(found.parts, counts, before, after, is_done=False))
        if dry_run or ((counts or after < before) and not confirm()):
            return planned
        _remove(lab, found)
        return GcResult(found.parts, counts, before, size_of(lab.root), is_done=True)


def _no_snapshots(_: LabState) -> Drops:
    return {}


def _intermediate(names: Sequence[str], warn: Callable[[str], None], state: LabState) -> Drops:
    chosen = [id_ for name in names for id_ in find_episodes(state, name)] or state.episodes
    drops = {
        id_: [one.chain_index for one in droppable]
        for id_ in chosen
        if (droppable := state.droppable(id_))
    }
    if disputed := [id_ for id_ in drops if state.episodes[id_].is_disputed]:
        warn(f"the snapshots of {short_ids(disputed)} stay until `dispute --settle`")
    return {id_: indexes for id_, indexes in drops.items() if id_ not in disputed}


def _remove(lab: LabFolder, found: Survey) -> None:
    with shrink.store_alone(lab):
        shrink.remove_drafts(lab)
        shrink.check_blocks(lab, found)
        _remove_cache(lab)
    if not (found.drops or found.has_spare_blobs or found.inline):
        return
    requests = [
        p.DropSnapshots(episode_id, part)
        for episode_id, indexes in found.drops.items()
        for part in batched(indexes, _MAX_SNAPSHOTS_PER_EVENT)
    ]
    with store_in_use(lab):
        # Even with no request it signs a checkpoint. A bundle ends at one, and so must come to
        # every event that accounts for what is gone.
        ask_judge(lab, requests)
        fault_injection.reached("gc.logged")
        logged = asyncio.run(survey(lab, _no_snapshots, checks_blobs=False))
    if logged.has_spare_blobs:
        shrink.remove_spare_blobs(lab, logged)
    if logged.inline:
        shrink.remove_inline_payloads(lab, logged)


def _warn_of_copies(lab: LabFolder, found: Survey, warn: Callable[[str], None]) -> None:
    if found.spared:
        warn(
            f"redacted bytes stay in the store, since {short_ids(found.spared)} would continue "
            "from them: `resume` or `cancel`, and run `scoreledger gc` again"
        )
    if found.replay.state.redacted and lab.damaged.exists():
        warn(f"the copies in {lab.damaged} may hold redacted bytes: delete it")


def _check_idle(lab: LabFolder) -> None:
    with shrink.store_alone(lab):
        pass


def _make_room(lab: LabFolder) -> None:
    """Even to read a lab takes a little. The cache changes no answer, so it may go unasked."""
    try:
        try_writing(lab.run, _ROOM_BYTES)
    except OSError:
        _remove_cache(lab)
        try_writing(lab.run, _ROOM_BYTES)


def _remove_cache(lab: LabFolder) -> None:
    lab.cache.unlink() if lab.cache.is_symlink() else remove_folder(lab.cache)


@contextmanager
def _only_gc(lab: LabFolder) -> Iterator[None]:
    try:
        lab.create()
        if (descriptor := locks.acquire(lab.run / "gc.lock", wait=False)) is None:
            raise InputError("another `gc` is running on this lab: let it finish")
        try:
            yield
        finally:
            os.close(descriptor)
    except OSError as error:
        if is_disk_full(error):
            raise StoreError(
                "the disk is too full even for `gc`, which needs up to 10 MB: free that much, "
                f"for example in {lab.all_logs}, and run it again. The lab is whole"
            ) from error
        raise
